"""Hashes the n-grams of texts, looks them up in a vocabulary, and sums their coefficients.

scikit-learn's analyzers make a Python string of every n-gram, which is too slow for 100,000
paragraphs, and would have to be imported to predict.
"""

import numpy as np

from nearkin.kernels.hashing import scramble
from nearkin.kernels.jit.compile import inline, kernel

# The classes of characters. A word is a run of letters and digits, or one SINGLE.
SPACE, LETTER, DIGIT, SINGLE = range(4)
# The kinds of n-gram. A hash is odd if its kind is, and those kinds get the weight of words.
TRIGRAM, WORD, FOURGRAM, PAIR, SKIPGRAM, SHAPE, PATTERN, TRIPLE, _, LENGTH = range(10)
NGRAMS_PER_CHARACTER = 11  # at most, if a text's end counts as a character

_scramble = inline(scramble)


@inline
def _extended(bits: np.uint64, code: int) -> np.uint64:
    return (bits ^ bits >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(code)


@inline
def _add(bits: np.uint64, kind: int, seen: np.ndarray, hashes: np.ndarray, count: int) -> int:
    """Append an n-gram's hash unless it is in `seen`, an open-addressed set. Returns the count."""
    mixed = np.int64(_scramble(_extended(bits, kind)) >> np.uint64(32))
    value = (mixed & ~1 | kind & 1) or 2  # 0 marks a free place
    at = value >> 1 & len(seen) - 1
    while seen[at] and seen[at] != value:
        at = at + 1 & len(seen) - 1
    hashes[count] = value
    count += seen[at] == 0
    seen[at] = value
    return count


@inline
def _joined(first: np.uint64, second: np.uint64) -> np.uint64:
    return _scramble(first) + second


@kernel
def hash_ngrams(
    codes: np.ndarray,  # code points; a space follows each text
    ends: np.ndarray,  # (texts,), in `codes`
    classes: np.ndarray,  # by code point; the last entry serves all higher ones
    extended: bool,
    hashes: np.ndarray,  # filled with each text's distinct hashes
    starts: np.ndarray,  # (texts + 1,), filled with positions in `hashes`
) -> None:
    zero, blank = np.uint64(0), np.uint64(32)
    edge = blank if extended else zero  # stands for a word before the first and after the last
    count = start = starts[0] = 0
    for text in range(len(ends)):
        size = 16
        while size <= NGRAMS_PER_CHARACTER * (ends[text] - start):
            size *= 2
        seen = np.zeros(size, np.uint32)
        word = shape = two_back = three_back = last_two = last_three = pattern = zero
        previous, last_one, before, has_digit = edge, blank, SPACE, False
        length, next_step = 0, 1
        for at in range(start, ends[text]):
            code = int(np.int64(codes[at]))
            kind = int(np.int64(classes[min(code, len(classes) - 1)]))
            if kind == SPACE:
                if before == SPACE:
                    continue
                code = 32
            if word and (kind in (SPACE, SINGLE) or before == SINGLE):
                count = _add(word, WORD, seen, hashes, count)
                if previous:
                    count = _add(_joined(previous, word), PAIR, seen, hashes, count)
                if has_digit:
                    count = _add(shape, SHAPE, seen, hashes, count)
                if extended and two_back:
                    triple = _joined(_joined(two_back, previous), word)
                    count = _add(triple, TRIPLE, seen, hashes, count)
                    count = _add(_joined(two_back, word), SKIPGRAM, seen, hashes, count)
                if extended and three_back:
                    count = _add(_joined(three_back, word), SKIPGRAM, seen, hashes, count)
                three_back, two_back, previous = two_back, previous, word
                word, shape, has_digit = zero, zero, False
            if kind != SPACE:
                word = _extended(word, code)
                shape = _extended(shape, 48 if kind == DIGIT else code)
                has_digit |= kind == DIGIT
            if last_three:
                count = _add(_extended(last_three, code), FOURGRAM, seen, hashes, count)
            if last_two:
                last_three = _extended(last_two, code)
                count = _add(last_three, TRIGRAM, seen, hashes, count)
            last_two, last_one, before = _extended(last_one, code), np.uint64(code), kind
            if extended:
                symbol = 97 if kind == LETTER else 48 if kind == DIGIT else min(code, 0xFFFF)
                pattern = pattern << np.uint64(16) | np.uint64(symbol)  # of the last four
                count = _add(pattern, PATTERN, seen, hashes, count)
                length += 1
                if length == next_step:
                    count = _add(np.uint64(length), LENGTH, seen, hashes, count)
                    next_step += (2 * length + 4) // 5
        if extended and two_back:
            count = _add(_joined(previous, edge), PAIR, seen, hashes, count)
            count = _add(_joined(_joined(two_back, previous), edge), TRIPLE, seen, hashes, count)
        start, starts[text + 1] = ends[text], count


@kernel
def find_ngrams(
    hashes: np.ndarray,
    vocabulary: np.ndarray,  # sorted hashes
    directory: np.ndarray,  # where the hashes start that share their bits above `shift`
    shift: int,
    positions: np.ndarray,
) -> None:
    """A hash that is not found gets the vocabulary's length, plus one if it is odd."""
    for i in range(len(hashes)):
        value = np.int64(hashes[i])
        at, stop = directory[value >> shift], directory[(value >> shift) + 1]
        while at < stop and vocabulary[at] != value:
            at += 1
        positions[i] = at if at < stop else len(vocabulary) + (value & 1)


@kernel
def project_ngrams(
    hashes: np.ndarray,
    positions: np.ndarray,  # as `find_ngrams` gives them
    starts: np.ndarray,
    idf: np.ndarray,  # by position
    coefficients: np.ndarray,  # (vocabulary, outputs)
    sketch: float,
    outputs: np.ndarray,  # (texts, outputs), zeros
) -> None:
    """Each text's unit TF-IDF vector times the coefficients, plus `sketch` times a count sketch."""
    known, width = coefficients.shape
    for text in range(len(outputs) if width else 0):
        output, square = outputs[text], 0.0
        for i in range(starts[text], starts[text + 1]):
            at = positions[i]
            value = np.float64(idf[at])
            square += value * value
            if at < known:
                for j in range(width):
                    output[j] += value * coefficients[at, j]
            if sketch:
                bits = np.int64(hashes[i])
                output[(bits >> 2 & 0x3FFF) * width >> 14] += ((bits & 2) - 1) * sketch * value
        if square:
            for j in range(width):
                output[j] /= np.sqrt(square)


@kernel
def project_spelling(
    codes: np.ndarray,  # code points; a space follows each text
    ends: np.ndarray,  # (texts,), in `codes`
    classes: np.ndarray,  # as for `hash_ngrams`
    outputs: np.ndarray,  # (texts, at most 64), zeros
) -> None:
    """Each character, and each pair of adjacent ones, adds its hash's bits as +1 and -1."""
    start = 0
    for text in range(len(ends)):
        output, before = outputs[text], np.uint64(32)
        for at in range(start, ends[text]):
            is_space = classes[min(codes[at], len(classes) - 1)] == SPACE
            code = np.uint64(32 if is_space else codes[at])
            if is_space and before == code:
                continue
            single, pair = _scramble(code), _scramble(_joined(before, code))
            for j in range(len(output)):
                ones = (np.int64(single) >> j & 1) + (np.int64(pair) >> j & 1)
                output[j] += 2 * ones - 2
            before = code
        start = ends[text]
