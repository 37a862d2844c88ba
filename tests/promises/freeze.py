"""Makes the stored deployment of a release, from synthetic data: python -m tests.promises.freeze

Run it when a release changes a stored format, and never touch the archives of earlier ones.
"""

import datetime
import json
import os
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import numpy as np

from tests.deployments import BACKUP_PASSPHRASE, Running, run_cli
from tests.photos import finger
from veilmatch import Client, Embeddings
from veilmatch.deployment import backups, certificates, collection_secrets, passphrases, renewal, trusting
from veilmatch.evaluation.population import synthesise
from veilmatch.inputs.embeddings import select
from veilmatch.shared import schemes
from veilmatch.shared.groups.design import AGGREGATES

PASSPHRASE = "a frozen passphrase"
NONCE = b"0123456789abcdef"
DIMENSION = 16


def fill(client, folder):
    """Returns each query, with the answer that it got."""
    people = synthesise(120, seed=0, samples=2, dimension=DIMENSION, correlation=0.995)
    first, second, queries = people.vectors[::2], people.vectors[1::2], []

    def ask(collection, kind, name, *probes):
        for probe in probes:
            target = collection.group(name) if kind == "group" else collection
            answer = target.verify(*[name] * (kind == "subject"), probe, nonce=NONCE)
            queries.append(
                {"collection": collection.name, "kind": kind, "name": name, "probe": probe.tolist()}
                | {key: getattr(answer, key) for key in ("accepted", "score", "pseudonym", "token")}
            )
        assert [each["accepted"] for each in queries[-2:]] == [True, False], queries[-1]

    for scheme in sorted(schemes.available()):
        collection = client.create_collection(scheme.replace("+", "-"), scheme=scheme, calibrate=people, fmr=0.01)
        collection.enroll("Zoë", first[0])
        ask(collection, "subject", "Zoë", second[0], second[1])

    # Few dimensions keep a block small. One of its subjects is revoked, and not yet erased.
    for scheme in ("he", "biohash"):
        gallery = client.create_collection(
            f"search-{scheme}", scheme=scheme, dimension=3, threshold=0.9, shared_key=True
        )
        gallery.enroll_many(Embeddings(np.eye(3), ["ann", "bob", "gone"]))
        gallery.revoke("gone")
        ask(gallery, "subject", "ann", *np.eye(3)[:2])

    collection, members = client.collection("he"), select(people, range(0, 12, 2))
    kinds = [("exact", True, "types"), ("dense", False, "optimal:3")]
    for method, encrypted, surjection in kinds + [(each, on, "types") for each in AGGREGATES for on in (False, True)]:
        name = f"{method} {'encrypted' if encrypted else 'clear'} {surjection}"
        group = collection.create_group(
            name,
            members,
            cohort=people,
            method=method,
            encrypted=encrypted,
            surjection=surjection,
            false_positive_rate=0.05,
        )
        if method == "exact":
            group.add("late", first[7])
            group.remove(members.subjects[1])
        ranked = sorted(second[:40], key=lambda probe, group=group: group.verify(probe).score)
        ask(collection, "group", name, ranked[-1], ranked[0])

    (folder / "fingers/ann").mkdir(parents=True)
    finger(0, 0, (200, 120)).save(folder / "fingers/ann/1.png")
    assert not run_cli("embed", "fingers", "--out", "veins.npz", "--extractor", "wld", cwd=folder).returncode
    dimension = Embeddings.read(folder / "veins.npz").dimension
    veins = client.create_collection("veins", scheme="biohash", extractor="wld", dimension=dimension, threshold=0.9)
    veins.enroll_many(folder / "veins.npz")

    hashed = client.create_collection("changed", scheme="biohash", dimension=3, threshold=0.99, shared_key=True)
    hashed.enroll_many(Embeddings(np.eye(3), ["ann", "bob", "forgotten"]))
    backups.back_up(folder / "server", folder / "earlier.db", with_files=False)
    hashed.update(threshold=0.8)
    hashed.revoke("forgotten")
    (folder / "api-key").write_text(client.issue_api_key("phone", rights=["verify"]))

    client.issue_credential("door", folder / "door", rights=["query"], collections=["biohash"])
    client.issue_credential("lost", folder / "lost", rights=["query"], all_collections=True)
    client.revoke_credential("lost")
    return queries


def fill_site(running):
    """Stores people's records, a door, a history and leavers, some of them under a secret that was then replaced."""
    faces, end = np.eye(4), datetime.datetime(2200, 1, 1, tzinfo=datetime.UTC)
    with Client.from_profile(running.profile) as client:
        site = client.create_collection("site", dimension=4, threshold=0.9)
        site.enroll_many(Embeddings(faces[1:], ["bob", "left", "forgotten"]))
        site.enroll("ann", faces[0], until=end, display_name="Ann Lée", consent="Signed")
        site.create_group("lab", subjects=["ann"])
        site.keep_history(3_660), site.verify("ann", faces[0]), site.revoke("left"), site.forget("forgotten")
    collection_secrets.replace(running.profile, None, "site", lambda *_: None)
    with Client.from_profile(running.profile) as client:
        key = client.issue_api_key("lab-door", rights=["query"], collections=["site"], groups=["lab"], until=end)
    (running.folder / "lab-door").write_text(key)


def main():
    with (
        tempfile.TemporaryDirectory() as name,
        mock.patch.dict(os.environ, VEILMATCH_BACKUP_PASSPHRASE=BACKUP_PASSPHRASE),
        mock.patch.object(certificates, "_LIFETIME", datetime.timedelta(days=36_525)),
    ):
        folder = Path(name)
        with Running(folder, reveal_scores=True) as running:
            fill_site(running)
            with Client.from_profile(running.profile) as client:
                (folder / "queries.json").write_text(json.dumps(fill(client, folder)))
            backups.back_up(folder / "server", folder / "backup.db")
            backups.back_up(folder / "keyholder", folder / "keyholder-backup.db")
        renewal.renew(folder / "keyholder", None, certificate=True, signing_key=True, hosts=[])
        for each in ("server", "client", "door"):
            trusting.trust(folder / each, folder / "keyholder/announcement.json", None)
        passphrases.set_passphrase(folder / "server", None, PASSPHRASE)
        target = Path(__file__).with_name(f"deployment-{version('veilmatch')}.tar.xz")
        with tarfile.open(target, "x:xz", preset=9) as archive:  # Its window is wide enough to see the copies.
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name, filter=lambda entry: None if entry.name.endswith(".log") else entry)


if __name__ == "__main__":
    main()
