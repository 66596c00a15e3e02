"""Opens any file that a `save` method wrote."""

from typing import TYPE_CHECKING

import nearkin
from nearkin.estimators.index import NeighborIndex
from nearkin.persistence.archive import read_archive
from nearkin.persistence.models import SavedModel
from nearkin.utils.atomic import StrPath

if TYPE_CHECKING:  # an index loads without scikit-learn
    from nearkin.estimators.base import ModelEstimator


def load(path: StrPath) -> "ModelEstimator | NeighborIndex":
    """Read a saved estimator or index. No code in the file is ever run.

    Parameters
    ----------
    path : str or os.PathLike
        A file that a `save` method or ``nearkin fit`` wrote, in this release or an earlier one.

    Returns
    -------
    saved : estimator or NeighborIndex
        The fitted object, of the class that was saved.

    Raises
    ------
    ModelFileError
        If the file is damaged, is not nearkin's, or comes from a newer release.

    Examples
    --------
    >>> import tempfile
    >>> import nearkin
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nearkin.KNNRegressor(1).fit([[0], [9]], [10, 90]).save(f"{folder}/model.nkn")
    ...     model = nearkin.load(f"{folder}/model.nkn")
    >>> model.predict([[8]])
    array([90.])
    """
    with read_archive(path) as archive:
        if archive.kind == "NeighborIndex":
            return NeighborIndex._from_state(archive.state)
        saved = SavedModel.restore(archive)
        estimator = getattr(nearkin, archive.kind)(**saved.parameters)
        return estimator._set_model(saved.model, saved.tuning)
