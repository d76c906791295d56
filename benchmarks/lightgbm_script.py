"""What someone would write by hand: pandas, and five cross-validated LightGBM models.

python lightgbm_script.py train TABLE.csv MODELS.pickle
python lightgbm_script.py predict TABLE.csv MODELS.pickle SCORES.csv
"""

import pickle
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold


def features(table: pd.DataFrame) -> pd.DataFrame:
    x = table.drop(columns=["id", "label"], errors="ignore")
    x.columns = [f"x{at}" for at in range(x.shape[1])]  # LightGBM refuses some names.
    return x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))


command, table, saved = sys.argv[1], pd.read_csv(sys.argv[2]), Path(sys.argv[3])
x = features(table)
if command == "train":
    y = table["label"] == "positive"
    models = [
        lightgbm.LGBMClassifier(verbose=-1).fit(x.iloc[rows], y.iloc[rows])
        for rows, _ in StratifiedKFold(5, shuffle=True, random_state=0).split(x, y)
    ]
    saved.write_bytes(pickle.dumps(models))
else:
    scores = [model.predict_proba(x)[:, 1] for model in pickle.loads(saved.read_bytes())]
    table[["id"]].assign(probability=np.mean(scores, axis=0)).to_csv(sys.argv[4], index=False)
