"""Answers requests from SavedModels, in a process that cannot import keras_pubn."""

import base64
import contextlib
import functools
import json
import sys

sys.modules["keras_pubn"] = None

import tensorflow as tf  # noqa: E402

with contextlib.suppress(ImportError):
    import tensorflow_text  # noqa: F401  (a text encoder needs its operations)


load = functools.cache(tf.saved_model.load)


def answer(folder, instances, signature="serving_default"):
    serve = load(folder).signatures[signature]
    inputs = {}
    for name, spec in serve.structured_input_signature[1].items():
        values = [row[name] for row in instances]
        values = [base64.b64decode(v["b64"]) if isinstance(v, dict) else v for v in values]
        inputs[name] = tf.constant(values, spec.dtype)
    return {name: values.numpy().tolist() for name, values in serve(**inputs).items()}


print(json.dumps([answer(*request) for request in json.load(sys.stdin)]))
