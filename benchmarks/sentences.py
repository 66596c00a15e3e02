"""Sentence embeddings of the field tables' texts, for the search benchmark.

    NEARKIN_DATA=... uv run --with 'onnxruntime,tokenizers>=1,huggingface_hub' \\
        python benchmarks/sentences.py

This downloads all-MiniLM-L6-v2 from Hugging Face, takes a few minutes, and writes the embeddings
to the file that SENTENCE_EMBEDDINGS names, or else under ~/.cache.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from tables import data_folder

MODEL = "Xenova/all-MiniLM-L6-v2"
FILE = Path(os.environ.get("SENTENCE_EMBEDDINGS", Path.home() / ".cache/nearkin-sentences.npy"))
COUNT, MAX_TOKENS, BATCH = 103_000, 24, 64
TEXTS = {
    "app-reviews": ["reviewText"],
    "sms-spam": ["text"],
    "game-sales": ["Name", "Platform"],
    "salaries": ["employee_position_title", "division"],
}


def texts() -> list[str]:
    """Distinct texts, with their sentences and clauses, in a random order."""
    tables = (
        pd.read_csv(data_folder() / "field" / f"{name}.csv.gz", keep_default_na=False)[columns]
        for name, columns in TEXTS.items()
    )
    whole = pd.concat([table.agg(", ".join, axis=1) for table in tables])
    pieces = [whole.str.split(marks, regex=True).explode() for marks in ("[.!?]+", "[.!?,;:]+")]
    distinct = pd.concat([whole, *pieces]).str.strip().drop_duplicates()
    return distinct[distinct != ""].sample(frac=1, random_state=0).tolist()[:COUNT]


def embed(sentences: list[str]) -> np.ndarray:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
    model = onnxruntime.InferenceSession(
        hf_hub_download(MODEL, "onnx/model_quantized.onnx"), options
    )
    padded = (tokenizer.encode(sentence) for sentence in sentences)
    tokens = [list(text.ids[: sum(text.attention_mask)]) for text in padded]
    tokens = [ids[:-1][: MAX_TOKENS - 1] + ids[-1:] for ids in tokens]
    lengths, means = np.array(list(map(len, tokens))), np.empty((len(tokens), 384), np.float32)
    for length in np.unique(lengths):  # texts of one length need no padding
        alike = np.flatnonzero(lengths == length)
        for rows in np.array_split(alike, -(-len(alike) // BATCH)):
            ids = np.array([tokens[row] for row in rows])
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            means[rows] = model.run(None, inputs)[0].mean(axis=1)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


if __name__ == "__main__":
    FILE.parent.mkdir(parents=True, exist_ok=True)
    np.save(FILE, embed(texts()))
