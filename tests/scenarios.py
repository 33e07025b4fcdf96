"""VMAS scenarios as a user would write them."""

import random

import numpy as np
import torch
from vmas.simulator.core import Agent, Box, Landmark, Sphere, World
from vmas.simulator.dynamics.holonomic_with_rot import HolonomicWithRotation
from vmas.simulator.scenario import BaseScenario


def circle(agent, world):
    agent.action.u = (agent.state.pos.flip(-1) * torch.tensor([1, -1], device=world.device)).clamp(
        -1, 1
    )


class Hooked(BaseScenario):
    """Uses every hook and every property that the fast step covers."""

    def make_world(self, batch_dim, device, world=World, noise=0.0):
        world = world(
            batch_dim, device, substeps=3, x_semidim=0.4, gravity=(0, -0.1), linear_friction=0.05,
            angular_friction=0.001, dim_c=2,
        )  # fmt: skip
        world.add_agent(Agent("chaser1", Sphere(0.12), max_f=0.8, drag=0.1, u_noise=noise))
        world.add_agent(Agent("prey1", Sphere(0.1), v_range=0.2, f_range=0.6, silent=False))
        world.add_agent(Agent("chaser2", Sphere(0.15), max_speed=0.3, u_multiplier=[2.0, 0.5]))
        world.add_agent(
            Agent("dog", action_script=circle, collision_filter=lambda e: e.name != "rock")
        )
        world.add_agent(
            Agent(
                "spinner", Sphere(0.2), dynamics=HolonomicWithRotation(), max_t=0.015,
                discrete_action_nvec=[2, 5, 4], u_range=[1.0, 0.5, 0.02],
            )
        )  # fmt: skip
        world.add_landmark(Landmark("rock", Sphere(0.2)))
        world.add_landmark(
            Landmark("ball", Sphere(0.1), movable=True, mass=0.5, linear_friction=0.3)
        )
        world.add_landmark(Landmark("kite", Box(), movable=True, rotatable=True, collide=False))
        return world

    def reset_world_at(self, env_index=None):
        world, rows = self.world, self.world.batch_dim if env_index is None else 1
        for entity in world.entities:
            entity.set_pos(torch.rand(rows, 2, device=world.device) * 0.8 - 0.4, env_index)
        world.agents[0].mass = 0.5 + np.random.rand()
        world.agents[2].action.u_multiplier_tensor[0] = 1 + random.random()
        world.agents[1].mass = 0.5 + random.random()
        world.landmarks[1].linear_friction = torch.rand(world.batch_dim, 1, device=world.device)

    def process_action(self, agent):
        agent.action.u = agent.action.u * (1 + 0.1 * agent.state.pos[:, :1]).clamp(max=1)

    def pre_step(self):
        self.world.landmarks[2].gravity = -self.world.agents[0].state.pos
        self.world.landmarks[2].state.ang_vel += 0.1

    def post_step(self):
        self.world.landmarks[0].state.pos[:, 0] += 0.01

    def observation(self, agent):
        states = [e.state for e in self.world.entities]
        everyone = torch.cat([x for s in states for x in (s.pos, s.vel, s.rot, s.ang_vel)], -1)
        return {
            "world": everyone,
            "own": {"force": agent.state.force, "word": self.world.agents[1].state.c},
        }

    def reward(self, agent):
        self.shared = getattr(self, "shared", torch.zeros_like(agent.state.pos[:, 0]))
        return self.shared.copy_(agent.state.pos[:, 1])

    def info(self, agent):
        return {"height": agent.state.pos[:, 1]}


class Race(BaseScenario):
    """Two runners earn their speed to the right, and the episode ends once the first passes 0.3.

    The second is active only in the first three steps. Pushing up is never legal.
    """

    def make_world(self, batch_dim, device):
        world = World(batch_dim, device)
        for index in range(2):
            world.add_agent(Agent(f"runner_{index}", collide=False))
        self.time = torch.zeros(batch_dim, device=device)
        return world

    def reset_world_at(self, env_index=None):
        self.time[slice(None) if env_index is None else env_index] = 0

    def process_action(self, agent):
        assert (agent.action.u[:, 1] <= 0).all(), "an illegal action"

    def post_step(self):
        self.time += 1

    def observation(self, agent):
        return torch.cat([agent.state.pos, agent.state.vel, self.time[:, None] / 10], -1)

    def reward(self, agent):
        return agent.state.vel[:, 0] * self.info(agent)["mask"]

    def done(self):
        return self.world.agents[0].state.pos[:, 0] > 0.3

    def info(self, agent):
        legal = (torch.arange(9, device=self.time.device) % 3 != 2).expand(len(self.time), 9)
        return {"action_mask": legal, "mask": (self.time < 3) | (agent.name == "runner_0")}
