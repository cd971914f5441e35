"""An approximate most probable explanation (MPE), by simulated annealing (Geman and Geman 1984)."""

import numpy as np

from bnscale._utils.random import create_rng
from bnscale.models.cpd import Columns, draw_codes
from bnscale.models.inference.approximate import UnreliableEstimateError
from bnscale.models.inference.particles import ParticleSampler
from bnscale.models.network import Network
from bnscale.models.rows import find_missing

PARTICLE_COUNT = 4096
CHAIN_COUNT = 128
POWERS = (*np.geomspace(1, 8, 60), *[1e6] * 3)  # inverse temperatures; the last sweeps maximize


def anneal_states(network: Network, evidence: Columns, seed: int) -> tuple[dict[str, int], float]:
    """Return the best state codes found for the missing values of `evidence`, and their estimated log posterior.

    `evidence` is one row, in which only discrete variables of `network` are missing. `seed` is the random seed.
    """
    rng = create_rng(seed, "annealing")
    sampler, names = ParticleSampler(network, rng), [name for name in network.order if find_missing(evidence[name])[0]]
    particles = sampler.draw_particles(evidence, PARTICLE_COUNT)
    if not particles.log_evidence[0] > -np.inf:
        raise UnreliableEstimateError(f"The evidence is impossible or too unlikely for {PARTICLE_COUNT} particles.")
    starts = rng.choice(PARTICLE_COUNT, CHAIN_COUNT, p=particles.weights[0])
    columns = particles.columns | {name: particles.columns[name][:, starts] for name in names}
    for power in POWERS:
        for name in names:
            blanket = {member: columns[member] for member in sampler.get_blanket(name)}
            probabilities = sampler.compute_conditional(name, blanket, {})[0]
            odds = (probabilities / probabilities.max(axis=-1, keepdims=True)) ** power
            columns[name] = draw_codes(odds, (1, CHAIN_COUNT), rng)
    log_joints = sum((node.compute_log_density(columns) for node in network.nodes.values()), np.zeros((1, 1)))[0]
    best = log_joints.argmax()
    return {name: int(columns[name][0, best]) for name in names}, float(log_joints[best] - particles.log_evidence[0])
