"""Sorting tables on disk."""

import numpy as np
import pandas as pd

from keras_pubn.runs import tables


def test_any_order_survives_many_parts(monkeypatch):
    monkeypatch.setattr(tables, "_PART_BYTES", 500)
    table = pd.DataFrame({"n": range(300), "text": [f"row {n}" for n in range(300)]})
    table = table.assign(**dict.fromkeys(["user.age", ".a", "v[0]", "__filename", "N"], "x"))
    order = np.random.default_rng(0).permutation(300)[:250]
    parts = list(tables.reordered((table[at : at + 70] for at in range(0, 300, 70)), order.copy))
    assert len(parts) > 5
    pd.testing.assert_frame_equal(pd.concat(parts), table.iloc[order].reset_index(drop=True))


def test_a_group_is_its_likeliest_row_and_a_row_without_one_stands_alone():
    groups, ranking = pd.Series(["a", "", "b", "a ", "", "a"]), tables.Ranking()
    ranking.add(np.array([1.0, 2, 3, 6, 5, 4]), groups)
    (best,) = ranking.best_of_groups(iter([pd.DataFrame({"n": range(6)})]))
    assert best.to_dict("list") == {"n": [3, 4, 2, 1], "group_rows": [3, 1, 1, 1]}
