"""Opens any file that a `save` method wrote."""

from typing import Any

import nearkin
from nearkin.files.models import SavedModel
from nearkin.search.index import NeighborIndex
from nearkin.storage.archive import read_archive
from nearkin.storage.atomic import StrPath


def load(path: StrPath) -> Any:
    """Return the estimator or `NeighborIndex` saved at `path`. No code in the file is ever run.

    Raises `ModelFileError` if the file is damaged, foreign, or from a newer release.
    """
    with read_archive(path) as (kind, state):
        if kind == "NeighborIndex":
            return NeighborIndex.from_state(state)
        saved = SavedModel.restore(kind, state)
        return getattr(nearkin, kind)(**saved.parameters)._adopt(saved.model, saved.tuning)
