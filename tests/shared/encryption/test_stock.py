import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

from veilmatch.shared.encryption.stock import Stock


def filled(stock):
    """Its one thread works in order, so this waits for all that was being made."""
    stock._thread.submit(int).result()
    return stock


def test_an_item_is_made_ahead_for_the_next_taker_of_its_kind():
    def make(kind):
        return kind, threading.get_ident()

    stock = Stock()
    assert stock.take(make, "a") == ("a", threading.get_ident())
    assert filled(stock).take(make, "b") == ("b", threading.get_ident())
    kind, thread = stock.take(make, "a")
    assert (kind, thread == threading.get_ident()) == ("a", False)


def test_no_item_is_handed_out_twice_and_few_are_left_over():
    stock, make = Stock(), itertools.count().__next__
    with ThreadPoolExecutor(4) as pool:
        taken = list(pool.map(lambda at: (stock if at % 20 else filled(stock)).take(make), range(200)))
    filled(stock)
    assert len(set(taken)) == 200
    assert make() <= 200 + 4


def test_a_forked_process_gets_none_of_its_parents(monkeypatch):
    stock, make = Stock(), itertools.count().__next__
    first = stock.take(make)
    filled(stock)
    with monkeypatch.context() as child:
        child.setattr(os, "getpid", lambda: -1)
        assert stock.take(make) == 2
    assert {first, stock.take(make)} == {0, 1}
