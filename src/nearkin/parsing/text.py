"""Tells text from categories and identifiers, in a column that holds no numbers or dates."""

import re

import numpy as np

from nearkin.parsing import Kind
from nearkin.parsing.cells import DistinctCells
from nearkin.parsing.identifiers import is_id_name, last_word
from nearkin.parsing.labels import MISSING_WORDS

MIN_ROWS = 10  # in fewer, distinct cells are no sign of anything
DISTINCT_SHARE = 0.9  # of the cells; with more distinct values, hardly any two rows match
FEW_LEVELS, MANY_LEVELS, VERY_MANY_LEVELS = 12, 30, 1000
# The mean number of words in a column of two-part names, of titles, and of sentences.
NAME_WORDS, TITLE_WORDS, SENTENCE_WORDS = 1.7, 2.5, 5
_SAMPLED, _LONGEST = 300, 200  # labels, and characters of each

_TEXT_NAMES = {"title", "name", "text", "description", "review", "comment", "message", "address"}
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_BETWEEN_WORDS = re.compile(r"[\s|,;]+")
_LETTER = re.compile(r"[^\W\d_]")
_OF_A_CODE = re.compile(r"[\d_@=\\]|://|[a-z]\.[a-z]|[a-z][A-Z]{2}")


def kind_of_labels(cells: DistinctCells, name: str) -> Kind:
    """Whether the column is a "category", "text", or an identifier that is "ignored"."""
    labels = [text for text in cells.texts if text not in MISSING_WORDS]
    rows = cells.counts()[~cells.where(MISSING_WORDS.__contains__)].sum()
    count, share = len(labels), len(labels) / max(rows, 1)
    if count <= FEW_LEVELS and share <= 0.5:
        return "category"
    sample = [label[:_LONGEST] for label in labels[:: count // _SAMPLED + 1]]
    found = list(map(_words, sample))
    words = np.mean(list(map(len, found)))
    if words >= SENTENCE_WORDS:
        return "text"
    if rows < MIN_ROWS:
        return "ignored" if share == 1 and rows > 2 and is_id_name(name) else "category"
    if words >= TITLE_WORDS and (count > MANY_LEVELS or share > DISTINCT_SHARE):
        return "text"
    # Codes have no words (SW1A 1AA), the same words (Store 17), or all one length (ABW, AFG).
    are_names = (
        2 * len(set(map(tuple, found))) > len(sample)
        and np.mean(list(map(bool, found))) > 0.8
        and (len(set(map(len, sample))) > 1 or bool(_UNSPACED.match(sample[0])))
        and not is_id_name(name)
    )
    if share > DISTINCT_SHARE:
        return "text" if are_names else "ignored"
    if not are_names:
        return "category"
    if words >= NAME_WORDS and last_word(name).removesuffix("s") in _TEXT_NAMES:
        return "text"
    is_varied = share > 0.5 or (words >= NAME_WORDS and (share > 0.2 or count > VERY_MANY_LEVELS))
    return "text" if count > MANY_LEVELS and is_varied else "category"


def _words(label: str) -> list[str]:
    """The parts that are words and not codes. In an unspaced script, two characters are one."""
    unspaced = "" if label.isascii() else "".join(_UNSPACED.findall(label))
    parts = _BETWEEN_WORDS.split(_UNSPACED.sub(" ", label) if unspaced else label)
    words = [part for part in parts if _LETTER.search(part) and not _OF_A_CODE.search(part)]
    return words + [unspaced[at : at + 2] for at in range(0, len(unspaced), 2)]
