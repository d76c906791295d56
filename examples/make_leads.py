"""Write made-up sales leads: leads.csv, half labeled, and new_leads.csv, with the outcome."""

import numpy as np
import pandas as pd
from scipy.special import expit


def leads(count: int, seed: int) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    visits, staff = generator.poisson(4, count), np.ceil(generator.lognormal(3.5, 1.4, count))
    sector = generator.choice(["retail", "health", "software", "schools"], count)
    channel = generator.choice(["referral", "search", "fair", "cold call"], count)
    interest = 1.6 * (visits - 5) + 1.2 * np.log(staff / 30) - 7 * (sector == "schools")
    bought = generator.random(count) < expit(interest + 3 * (channel == "referral") - 0.5)
    columns = {
        "id": [f"L{seed}{number:05d}" for number in range(count)],
        "visits": visits,
        "staff": pd.Series(staff, dtype="Int64").mask(generator.random(count) < 0.05),
        "sector": sector,
        "channel": channel,
        "bought": np.where(bought, "yes", "no"),
    }
    return pd.DataFrame(columns)


table = leads(5000, seed=1)
bought, known = table.pop("bought") == "yes", np.random.default_rng(0).random(len(table)) < 0.3
# Only leads who hardly visited were ever written off, so the negatives are biased.
table["status"] = np.select(
    [known & bought, known & ~bought & (table.visits < 3)], ["yes", "no"], ""
)
table.to_csv("leads.csv", index=False)
leads(1000, seed=2).to_csv("new_leads.csv", index=False)
