"""`mcmc`: parallel chains, which run until their estimates are precise enough or the budget ends."""

from bnscale.learners.base import Learner
from bnscale.learners.mcmc.driver import run_mcmc

LEARNER = Learner(run_mcmc, sharded_tables="families")
