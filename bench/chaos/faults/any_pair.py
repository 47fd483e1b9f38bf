"""Faults that any grid and archive can meet."""

from bench.chaos.outsiders import intrude, run_apart
from bench.chaos.replica import Role
from bench.chaos.scene import Scene


def kill_a_writer(scene: Scene) -> None:
    one_of_each_store = {replica.role.store: replica for replica in scene.fleet.active if replica.role.takes_turns}
    scene.kill(replicas=list(one_of_each_store.values()))
    scene.carry_on()


def kill_the_grid(scene: Scene) -> None:
    scene.kill(*scene.grid)
    scene.add_newcomers()
    scene.carry_on()


def pause_the_grid(scene: Scene) -> None:
    for server in scene.grid:
        server.pause()
    scene.add_newcomers()
    scene.carry_on()


def wipe_out(scene: Scene) -> None:
    scene.kill(*scene.grid, replicas=scene.fleet.active)
    scene.hold()


def write_without_the_grid(scene: Scene) -> None:
    for store, site in scene.sites.items():
        scene.fleet.start(Role("archive-alone", store, None, site.archive))
    scene.carry_on()  # until the guests have connected
    scene.carry_on()
    scene.fleet.stop(scene.fleet.guests())


def share_the_grid(scene: Scene) -> None:
    for store, site in scene.sites.items():
        with scene.rig.site(store) as other:
            found = run_apart(intrude, site.grid, other.archive)
        if found is None:
            scene.remarks[store].append("the second store was refused")
        elif found:
            scene.problems[store].append(f"the second store read {len(found)} of the first one's contexts")
    scene.carry_on()
