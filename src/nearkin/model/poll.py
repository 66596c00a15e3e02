"""What a view says about its queries."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.vote import share_out, tally
from nearkin.model.ballots import Ballots
from nearkin.model.sites import Sites


class Poll(NamedTuple):
    outputs: np.ndarray  # (queries, slots): class shares, or the value
    nearest: np.ndarray  # (queries, slots): the distance to each class, which settles ties
    spread: np.ndarray  # (queries,): how far a regression's neighbours disagree
    reach: np.ndarray  # (queries,): the neighbours' mean distance

    @classmethod
    def empty(cls, queries: int, slots: int) -> "Poll":
        wide = (queries, slots)
        return cls(np.empty(wide), np.empty(wide), np.empty(queries), np.empty(queries))

    @classmethod
    def of(cls, ballots: Ballots, weights: np.ndarray, sites: Sites) -> "Poll":
        poll = cls.empty(len(ballots.queries), sites.slots)
        tally(ballots.ranks, ballots.entries, weights, *poll, sites.centre)
        return poll

    @classmethod
    def assemble(cls, parts: list[tuple[np.ndarray, "Poll"]], queries: int, slots: int) -> "Poll":
        """One poll from blocks of (query positions, their poll)."""
        if len(parts) == 1:
            return parts[0][1]
        whole = cls.empty(queries, slots)
        for positions, part in parts:
            for field, values in zip(whole, part, strict=True):
                field[positions] = values
        return whole


class Shares(NamedTuple):
    """A line for each query and site that takes part in its prediction."""

    queries: np.ndarray
    sites: np.ndarray
    distances: np.ndarray
    shares: np.ndarray  # times a row's own weight, its part of the prediction

    @classmethod
    def of(cls, ballots: Ballots, weights: np.ndarray) -> "Shares":
        shares = np.zeros(ballots.found.shape)
        share_out(ballots.ranks, weights, shares)
        taking_part = np.nonzero(shares)
        lines = ballots.found, ballots.distances, shares
        return cls(ballots.queries[taking_part[0]], *(line[taking_part] for line in lines))

    @classmethod
    def join(cls, parts: list["Shares"]) -> "Shares":
        nothing = cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))
