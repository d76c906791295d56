"""Compare the encoders' embeddings with the original models'. Needs torch and transformers."""

import numpy as np
from sklearn.datasets import load_sample_images

from keras_pubn.config import make_config
from keras_pubn.runtime import load_tensorflow

TEXTS = ["My card was declined.", "Café, naïve,\nSTRASSE 東京!", "word " * 400, ""]


def original_images(pixels: np.ndarray) -> np.ndarray:
    import torch
    from transformers import AutoModel, ImageProcessingMixin

    name = "facebook/dinov2-small"
    settings = ImageProcessingMixin.get_image_processor_dict(name)[0]
    scaled = (pixels / 255 - settings["image_mean"]) / settings["image_std"]
    with torch.no_grad():
        inputs = torch.tensor(scaled, dtype=torch.float32).permute(0, 3, 1, 2)
        states = AutoModel.from_pretrained(name)(inputs).last_hidden_state.numpy()
    return np.hstack([states[:, 0], states[:, 1:].mean(axis=1)])


def original_texts() -> np.ndarray:
    import torch
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    options = {"padding": True, "truncation": True, "max_length": 256, "return_tensors": "pt"}
    inputs = AutoTokenizer.from_pretrained(name)(TEXTS, **options)
    with torch.no_grad():
        states = AutoModel.from_pretrained(name)(**inputs).last_hidden_state
    return torch.nn.functional.normalize((states * inputs.attention_mask[..., None]).sum(1)).numpy()


def compare(name: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    cosine = (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    print(f"{name}: least cosine {cosine.min():.6f}, largest gap {abs(ours - theirs).max():.1e}")


def main() -> None:
    pixels = np.stack([image[:336:3, :336:3] for image in load_sample_images().images])
    originals = original_images(pixels), original_texts()
    load_tensorflow()
    import tensorflow as tf

    from keras_pubn.models.features.encoders import ImageEncoder, TextEncoder

    cases = [(ImageEncoder, "dinov2-small", pixels), (TextEncoder, "all-MiniLM-L6-v2", TEXTS)]
    for (kind, name, rows), theirs in zip(cases, originals, strict=True):
        encoder = kind.fit(make_config({"encoder": name}), tf.constant(rows))
        compare(name, encoder.embed_cached(tf.constant(rows)).numpy(), theirs)


if __name__ == "__main__":
    main()
