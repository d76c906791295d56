import numpy as np
from sklearn.datasets import load_breast_cancer

from keras_pubn import PUbNClassifier

X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
y = np.full(len(X), -1)  # 1 positive, 0 negative, -1 or None unlabeled
y[(benign == 0) & (X.index % 2 == 0)] = 1
y[(benign == 1) & (X["mean radius"] < 11)] = 0

model = PUbNClassifier(random_state=0).fit(X, y)
print(model.prior_, model.result_["estimated"]["precision"])
model.predict_proba(X)
