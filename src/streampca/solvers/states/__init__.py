"""What a model keeps of its data. Each kind merges, solves and stores itself: see `model.State`."""

from streampca.solvers.states.covariance import CovarianceState
from streampca.solvers.states.factor import FactorState
from streampca.solvers.states.moments import MomentsState

STATES = {state.kind: state for state in (CovarianceState, FactorState, MomentsState)}

__all__ = ["STATES", "CovarianceState", "FactorState", "MomentsState"]
