from fastglm import optim as optim
from fastglm.core.errors import AutoRidgeWarning as AutoRidgeWarning
from fastglm.core.errors import ConvergenceWarning as ConvergenceWarning
from fastglm.core.errors import DataConversionWarning as DataConversionWarning
from fastglm.core.errors import DivergenceError as DivergenceError
from fastglm.core.errors import InputError as InputError
from fastglm.core.errors import InputTypeError as InputTypeError
from fastglm.core.errors import MemoryLimitError as MemoryLimitError
from fastglm.core.errors import NotFittedError as NotFittedError
from fastglm.core.errors import ParameterError as ParameterError
from fastglm.core.errors import SeparationWarning as SeparationWarning
from fastglm.core.settings import config as config
from fastglm.families.custom import Family as Family
from fastglm.families.distributions import NegativeBinomial as NegativeBinomial
from fastglm.families.distributions import Tweedie as Tweedie
from fastglm.linear.classifiers import LogisticRegression as LogisticRegression
from fastglm.linear.classifiers import SoftmaxRegression as SoftmaxRegression
from fastglm.linear.ordinal import OrdinalRegression as OrdinalRegression
from fastglm.linear.regressors import GLM as GLM
from fastglm.linear.regressors import LinearRegression as LinearRegression
from fastglm.linear.regressors import PoissonRegression as PoissonRegression

__version__: str
