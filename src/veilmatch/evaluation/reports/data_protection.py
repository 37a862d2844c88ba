"""The page of a site's plan that is for a data protection officer. It restates the threat model for that site."""

from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.document import Report, Section, Table
from veilmatch.evaluation.simulation.site import Site, SiteRun
from veilmatch.shared import schemes


def data_protection_page(run: SiteRun, about: str, errors: str) -> Report:
    site, encrypted = run.site, bool(schemes.named(run.site.scheme).suite)
    kept = "encrypted, and the server cannot read it" if encrypted else "hashed, and the server can compare it"
    errors += f" {formatting.SYNTHETIC}" * run.data.synthetic
    sections = [_parties(site, encrypted), _retention(), _risks(site, encrypted, errors)]
    return Report(
        title="For the data protection officer",
        subtitle=about,
        headline=f"No photo is stored. Each person has a biometric template, which is {kept}. It can still be tied to "
        "that person, so treat it as personal data. Nothing checks that a live person is at the door.",
        notes=[
            "This page describes the design under default settings, as material for an impact assessment. It is not "
            "legal advice, and the design has had no outside review. `veilmatch audit --protocol` measures what each "
            "party learns."
        ],
        summary=[],
        figures={},
        sections=lambda: sections,
        hashes=run.data.hashes,
    )


def _parties(site: Site, encrypted: bool) -> Section:
    claimed = {"verify": "which pseudonym was claimed", "search": "that a search was made"}.get(
        site.query, "that the group was asked, and which pseudonyms are in it"
    )
    found = {
        "verify": "which pseudonym was claimed, and whether it matched",
        "search": "which pseudonym was found, if any",
        "group": "whether a member came, but not which",
    }[site.query]
    scores = "No face, name or outcome." if encrypted else "Every score, and so every outcome. No name."
    face = "No face, since the doors seal their samples." if site.sealed else "Each face, while it answers."
    rows = [
        ["Door", "An API key", f"The face in front of it, and {found}."],
        [
            "Gateway",
            "The secret that turns pseudonyms into names",
            f"{face} At which door and when, {found}. It can put a name to a pseudonym.",
        ],
        [
            "Server",
            f"{'Encrypted' if encrypted else 'Hashed'} templates under pseudonyms, and records that it cannot read",
            f"At which door and when, {claimed}. Who enrolled each pseudonym, and when. {scores}",
        ],
        ["Key holder", "The keys that decrypt and sign", f"At which door and when, {found}. No face or name."],
        ["Administrator", "The secret that turns pseudonyms into names", "Who is enrolled, and their records."],
        [
            "Someone on the network",
            "Nothing",
            "Which door asked when, but not the outcome."
            + " The size of a request depends on its sample, and may hint at who came." * (not site.sealed),
        ],
    ]
    return Section(
        "Who holds and learns what",
        "A pseudonym is a person's name in encrypted form. The server and the key holder should be run by different "
        "people, since the protection rests on their not working together.",
        [Table("Who holds and learns what", ["Party", "Holds", "Learns"], rows, 3)],
    )


def _retention() -> Section:
    rows = [
        ["Photos and embeddings", "They are not stored. Check what the doors' own software keeps."],
        [
            "Templates",
            "Until the person is removed, or their end date passes. They stop matching at once, and a running gateway "
            "erases the template within minutes. `veilmatch forget` also clears the traces in the database's file.",
        ],
        [
            "Names and notes of consent, encrypted",
            "Until `veilmatch forget`, or the person's end date. `revoke` alone keeps the name.",
        ],
        ["Audit logs, with times, doors and pseudonyms", "Until you delete them. Set a period for that."],
        ["A history of who passed which door", "None is kept, unless you turn it on."],
        ["Backups", "Until you delete them. A restore does not bring back someone who was erased."],
        [
            "That someone has left, with the time and a digest of their pseudonym",
            "For good, so that neither a restore nor an old import brings them back.",
        ],
    ]
    return Section(
        "How long it is kept",
        "`veilmatch records` lists what is held on one person, for a request for access.",
        [Table("How long it is kept", ["Data", "Kept"], rows, 2)],
    )


def _risks(site: Site, encrypted: bool, errors: str) -> Section:
    partner = "the key holder's" if encrypted else "a gateway's or an administrator's"
    rows = [
        [
            "No liveness check",
            "A good photo, video or mask of an enrolled person passes.",
            "Use cameras that detect such attacks, a second factor, or a guard.",
        ],
        ["Errors", errors, "Offer another way in. Check the rates for each group of your own people."],
        [
            "Theft of two folders",
            f"The server's folder with {partner} gives every template, closely enough to recognise people elsewhere. "
            "A face cannot be changed afterwards.",
            "Keep them on separate machines, under separate administrators.",
        ],
        [
            "A stolen door",
            "Its key allows guessing. After one match, some hundreds of further answers rebuild that template. The "
            "default limits stretch that to a day or two, but for a group it takes minutes.",
            "Give each door its own key, and revoke a lost one at once.",
        ],
        [
            "A dishonest gateway",
            "It can read the templates that it enrols." if site.sealed else "It can keep every face.",
            "Enrol through another gateway than the doors'." if site.sealed else "Have the doors seal their samples.",
        ],
        [
            "Tracking",
            "The logs show when each door was used."
            if site.query == "group"
            else "The key holder and the gateway could record who went where and when.",
            "Limit who can read logs, and delete them on time.",
        ],
    ]
    if not encrypted:
        searched = " One key serves all, so some known faces let it rebuild the others." * (site.query == "search")
        rows.append(["Hashed templates", f"The server can tell when one face comes back.{searched}", "Use `he`."])
    return Section(
        "Risks that remain",
        "These are left when the system is set up as its manual says.",
        [Table("Risks that remain", ["Risk", "What can happen", "What helps"], rows, 3)],
    )
