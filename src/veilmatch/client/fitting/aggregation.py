"""Making a group in the client, so that no member's own code reaches the server unencrypted."""

import dataclasses
import warnings

import numpy as np

from veilmatch.client import carrying, stored_preprocessing
from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.fitting.calibration import thresholds_for
from veilmatch.client.fitting.cohort import (
    DEFAULT_RATE,
    default_thresholds,
    fit_cohort,
    member_vectors,
    thresholds_by_size,
)
from veilmatch.client.records.leaving import Departures
from veilmatch.client.session import new_id
from veilmatch.inputs.embeddings import Embeddings, select
from veilmatch.shared import limits
from veilmatch.shared.encryption.formats import Suite
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.groups.aggregate import Aggregate
from veilmatch.shared.groups.design import EXACT, Design, check_capacity
from veilmatch.shared.groups.methods import ClearAggregate, gives_members_away, longest_hiding_code, method_for
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.shared.ranking import threshold_at
from veilmatch.v1 import enrollment_pb2 as pb

_SYMBOLS_AT_ONCE = 2**18


def create_group(
    keys: CollectionKeys,
    name: str,
    members: Embeddings,
    others: Embeddings,
    design: Design,
    false_positive_rate: float | None,
    dimension: int | None,
    replace: bool,
    bring_back: bool,
) -> None:
    if false_positive_rate is None and design.method != EXACT:
        raise InvalidInputError(
            f"an aggregate misses most members at the default false positive rate of {DEFAULT_RATE:g}, so give its "
            "rate: `--false-positive-rate 0.05`, or `false_positive_rate=0.05`, lets in one stranger in 20"
        )
    cohort = fit_cohort(_without_members(members, others), false_positive_rate, dimension)
    # The server must not learn the order of the members' file.
    people = dict(sorted(members.by_subject().items(), key=lambda _: new_id()))
    departures = Departures(keys)
    if members.labelled and not bring_back:
        people = {name: people[name] for name in departures.passing_over(list(people))}
    size, dimension = len(people), cohort.preprocessing.output_dimension
    longest = longest_hiding_code(design, size, dimension)
    if design.method != EXACT and not design.length and design.code_length(dimension) > longest:
        design = dataclasses.replace(design, length=max(longest, limits.CODE_LENGTHS[0]))
    _check_size(design, size, dimension)

    with keys.naming("group", name) as pseudonym:
        request = pb.CreateGroupRequest(request_id=new_id(), collection=keys.reference, replace=replace)
        group = request.group
        group.pseudonym, group.key_id = pseudonym, keys.session.new_key_id(pseudonym)
        group.method, group.size, group.code_length = design.method, size, design.code_length(dimension)
        encryption = Encrypted(
            Layout(group.code_length, signs=False), keys.session.public_keys(Suite.BGV) if design.encrypted else ()
        )
        group.encryption_key_id = encryption.keys[0].key_id if design.encrypted else b""
        stored_preprocessing.encrypt_preprocessing(group, keys.key, cohort.preprocessing, cohort.correlation)

        method = method_for(design, dimension, cohort.correlation, keys.key.derive("group", pseudonym, group.key_id))
        representation = method.represent(member_vectors(people.values(), cohort.preprocessing)[None])
        if design.method != EXACT and not np.ptp(representation):
            raise InvalidInputError(f"'{design.surjection}' leaves one symbol everywhere; choose another surjection")
        if false_positive_rate is None:
            thresholds = default_thresholds(cohort, size)
        else:
            parts = np.array_split(cohort.impostors, 1 + len(cohort.impostors) * group.code_length // _SYMBOLS_AT_ONCE)
            impostors = np.hstack([method.scores(representation, size, method.probes(part)) for part in parts])
            thresholds = thresholds_for(impostors, false_positive_rate)
            if design.method == EXACT:
                by_size = thresholds_by_size(cohort, false_positive_rate)
                thresholds = thresholds + by_size - threshold_at(by_size.tolist(), size)
        if design.encrypted:
            limits.check_encrypted_threshold(threshold_at(thresholds.tolist(), size))
            arrangement = encryption.layout.packed(size) if design.method == EXACT else encryption.layout.singly()
            shares = Shares.of(representation.reshape(arrangement.count, -1))
            request.receipt.CopyFrom(carrying.submit(keys, pseudonym, encryption.keys[:1], arrangement, shares))
        else:
            assert isinstance(method, ClearAggregate)
            aggregate = Aggregate(representation[0], method.pooling(size).log_likelihood_ratios)
            request.aggregate.CopyFrom(aggregate.to_wire())
        if design.method == EXACT or members.labelled:
            request.listed_members.extend(keys.pseudonyms.hide("member", each, pseudonym) for each in people)
        for number, each in enumerate(people if members.labelled else ()):
            if subject := departures.ending_subject(each):
                request.ending_subjects[number] = subject
        group.thresholds.extend(np.maximum(thresholds, 0) if design.encrypted else thresholds)
        keys.session.server.call(keys.session.enrollment.CreateGroup, request)


def _check_size(design: Design, size: int, dimension: int) -> None:
    if design.method == EXACT:
        check_capacity(size, dimension)
        return
    limits.check_range("the number of an aggregate's members", size, limits.GROUP_SIZES)
    if gives_members_away(design, size, dimension):
        thief = "the server's folder and the client secret" + ", and the decryption key," * design.encrypted
        warnings.warn(
            f"{size} members are so few for a code of {design.code_length(dimension):,} symbols that whoever has "
            f"{thief} can recover their embeddings; use a shorter code or a larger group",
            stacklevel=6,
        )


def _without_members(members: Embeddings, cohort: Embeddings) -> Embeddings:
    """Returns the cohort less anyone who has a member's name or a member's sample."""
    samples = {row.tobytes() for row in members.vectors}
    names = cohort.subjects[[row.tobytes() in samples for row in cohort.vectors]]
    if members.labelled and cohort.labelled:
        names = np.concatenate([names, members.subjects])
    kept = ~np.isin(cohort.subjects, names)
    if not kept.any():
        raise InvalidInputError("everyone in the cohort is a member; give other people of the same population")
    return cohort if kept.all() else select(cohort, kept)
