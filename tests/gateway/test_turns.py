"""One key waits for its own share, and leaves the rest to the others."""

import threading

import anyio

from veilmatch.gateway.turns import BODY_BYTES, Capacity, Turns


def test_a_key_with_many_slow_photos_leaves_a_thread_for_another():
    async def run():
        capacity, released = Capacity(), threading.Event()
        flooder, door = Turns(capacity), Turns(capacity)
        async with anyio.create_task_group() as tasks:
            for _ in range(8):
                tasks.start_soon(flooder.run_on_a_photo, released.wait)
            await anyio.wait_all_tasks_blocked()
            with anyio.move_on_after(20) as waited:
                await door.run_on_a_photo(int)
            released.set()
        return waited.cancelled_caught

    assert not anyio.run(run)


def admitted(keys):
    """Each of the keys sends a body of the largest size and never ends its request. Returns those that got room."""

    async def hold(key, turns):
        async with turns.holding(BODY_BYTES):
            found.append(key)
            await anyio.sleep_forever()

    async def run():
        capacity = Capacity()
        turns = {key: Turns(capacity) for key in keys}
        with anyio.move_on_after(1.2):  # This is longer than a key's pace holds its second body back.
            async with anyio.create_task_group() as tasks:
                for key in keys:
                    tasks.start_soon(hold, key, turns[key])

    found = []
    anyio.run(run)
    return "".join(sorted(found))


def test_one_keys_bodies_leave_room_for_another():
    assert admitted("aaaaaab") == "ab"


def test_the_bodies_of_all_keys_are_bounded():
    assert admitted("abcdef") == "abcd"
