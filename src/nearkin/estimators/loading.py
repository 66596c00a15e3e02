"""Opens any file that a `save` method wrote."""

from typing import Any

import nearkin
from nearkin.estimators.index import NeighborIndex
from nearkin.persistence.archive import read_archive
from nearkin.persistence.models import SavedModel
from nearkin.utils.atomic import StrPath


def load(path: StrPath) -> Any:
    """Return the estimator or `NeighborIndex` saved at `path`. No code in the file is ever run.

    Raises `ModelFileError` if the file is damaged, foreign, or from a newer release.
    """
    with read_archive(path) as archive:
        if archive.kind == "NeighborIndex":
            return NeighborIndex.from_state(archive.state)
        saved = SavedModel.restore(archive)
        estimator = getattr(nearkin, archive.kind)(**saved.parameters)
        return estimator._set_model(saved.model, saved.tuning)
