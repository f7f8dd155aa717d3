import time
from functools import partial
from threading import Barrier

import pytest

from gmiou_mmrotate.dota.workers import Workers


def test_open_scenes_fit_in_memory_and_a_huge_one_runs_alone():
    open_now, seen = [], []

    def scene(need):
        open_now.append(need)
        time.sleep(0.02)
        seen.append(list(open_now))
        open_now.remove(need)
        return need

    needs = [40, 40, 40, 500, 10, 60, 60]
    with Workers(4, memory=100) as pool:
        results = list(pool.run_scenes((need, partial(scene, need)) for need in needs))
    assert sorted(results) == sorted(needs)
    assert all(sum(together) <= 100 or together == [500] for together in seen)


def test_scenes_and_the_tiles_of_one_scene_run_side_by_side():
    meet = partial(Barrier(3).wait, timeout=20)
    with Workers(3, memory=100) as pool:
        assert sorted(pool.run_scenes([(30, meet)] * 3)) == [0, 1, 2]
        pool.run_tiles([meet] * 3)


def test_a_failed_tile_stops_the_scene_early():
    jobs = iter([lambda: 1 / 0] * 1000)
    with Workers(2, memory=100) as pool, pytest.raises(ZeroDivisionError):
        pool.run_tiles(jobs)
    assert len(list(jobs)) > 500
