"""Faults of Hazelcast's members."""

from bench.chaos.rig import required
from bench.chaos.scene import Scene


def kill_members(scene: Scene, count: int) -> None:
    scene.kill(*scene.members[:count])
    scene.carry_on()


def pause_a_member(scene: Scene) -> None:
    scene.members[0].pause()
    scene.carry_on()


def roll(scene: Scene) -> None:
    for member in scene.members:
        member.stop()
        scene.hold()
        scene.rig.mend()


def split(scene: Scene) -> None:
    *near, far = scene.cluster.hazelcast.members
    with required(scene.rig.network, "private network").split(near, far):
        near[0].wait_until(lambda: near[0].is_settled(len(near)), "give up the member on the other side")
        scene.carry_on()
