"""The console's first page and its searches, with 100,000 invented people who each have a number and a display name.

    python benchmarks/console.py [PEOPLE]

Each time is the median of five requests, through real services, from sending the request to having the whole page. The
samples are random and short, since a list reads no template.
"""

import re
import sys
from collections.abc import Callable
from functools import partial

import httpx
import numpy as np
from deployed import cost, new_deployment, services

from veilmatch import Client, Embeddings
from veilmatch.console.app import run_console

DIMENSION, TIMES = 16, 5
SYLLABLES = ("an", "bel", "cor", "da", "é", "fin", "gu", "ha", "is", "jo", "ka", "lö", "mi", "no", "ra", "su", "te")


def invented_names(count: int) -> list[str]:
    chosen = np.array(SYLLABLES)[np.random.default_rng(0).integers(len(SYLLABLES), size=(count, 6))]
    return [f"{''.join(row[:2])} {''.join(row[2:])}".title() for row in chosen]


def post(browser: httpx.Client, path: str, form_page: str, **fields: str) -> str:
    tokens = dict(re.findall(r'name="(csrf_token|once)" value="(.*?)"', form_page))
    return browser.post(path, data=tokens | fields).raise_for_status().text


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 100_000
    names = dict(zip((f"e{number:06}" for number in range(count)), invented_names(count), strict=True))
    with new_deployment() as folder, services(folder), Client.from_profile(folder / "client") as client:
        staff = client.create_collection("staff", dimension=DIMENSION, threshold=0.99)
        samples = Embeddings(np.random.default_rng(1).normal(size=(count, DIMENSION)), list(names))
        staff.enroll_many(samples, display_names=names, consent="Signed the form at the desk")
        key = client.issue_api_key("reception", rights=["enroll", "manage"], collections=["staff"])
        with (
            run_console(client, "127.0.0.1:0") as url,
            httpx.Client(base_url=url, follow_redirects=True, timeout=120, trust_env=False) as browser,
        ):
            first = post(browser, "/sign-in", browser.get("/sign-in").text, key=key)
            subject, name = list(names.items())[count // 2]
            search = partial(post, browser, "/c/staff/people", first)
            requests: dict[str, tuple[Callable[[], str], str]] = {
                "The first page": (lambda: browser.get("/c/staff/people").text, f"of {count:,}"),
                "A search for a name": (lambda: search(search=name), subject),
                "A search for one letter": (lambda: search(search="e"), f"of {count:,}"),
                "A search that finds nobody": (lambda: search(search="xyz"), "Nobody was found"),
            }
            for what, (request, expected) in requests.items():
                assert expected in request(), what
                taken = cost(request, TIMES)
                print(f"{what}: {taken.wall:.2f} s, and {taken.cpu:.2f} s of CPU in all processes", flush=True)


if __name__ == "__main__":
    main()
