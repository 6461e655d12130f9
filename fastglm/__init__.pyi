from fastglm import metrics as metrics
from fastglm import optim as optim
from fastglm import plots as plots
from fastglm import scorers as scorers
from fastglm.core.errors import AutoRidgeWarning as AutoRidgeWarning
from fastglm.core.errors import ConvergenceWarning as ConvergenceWarning
from fastglm.core.errors import DataConversionWarning as DataConversionWarning
from fastglm.core.errors import DeviceError as DeviceError
from fastglm.core.errors import DivergenceError as DivergenceError
from fastglm.core.errors import InputError as InputError
from fastglm.core.errors import InputTypeError as InputTypeError
from fastglm.core.errors import MemoryLimitError as MemoryLimitError
from fastglm.core.errors import ModelFileError as ModelFileError
from fastglm.core.errors import NotFittedError as NotFittedError
from fastglm.core.errors import ParameterError as ParameterError
from fastglm.core.errors import SeparationWarning as SeparationWarning
from fastglm.core.settings import config as config
from fastglm.families.custom import Family as Family
from fastglm.families.distributions import NegativeBinomial as NegativeBinomial
from fastglm.families.distributions import Tweedie as Tweedie
from fastglm.files.models import load as load
from fastglm.generative.discriminants import (
    LinearDiscriminantAnalysis as LinearDiscriminantAnalysis,
)
from fastglm.generative.discriminants import (
    QuadraticDiscriminantAnalysis as QuadraticDiscriminantAnalysis,
)
from fastglm.generative.histogram import Histogram as Histogram
from fastglm.generative.kde import KernelDensity as KernelDensity
from fastglm.generative.kmeans import KMeans as KMeans
from fastglm.generative.mixture import GaussianMixture as GaussianMixture
from fastglm.generative.naive_bayes import NaiveBayes as NaiveBayes
from fastglm.kernel.bayes_point import BayesPointMachine as BayesPointMachine
from fastglm.kernel.features import KernelFeatures as KernelFeatures
from fastglm.kernel.gaussian_process import GaussianProcessRegressor as GaussianProcessRegressor
from fastglm.kernel.regression import KernelRegression as KernelRegression
from fastglm.kernel.ridge import KernelRidge as KernelRidge
from fastglm.kernel.svm import SVC as SVC
from fastglm.linear.classifiers import LogisticRegression as LogisticRegression
from fastglm.linear.classifiers import SoftmaxRegression as SoftmaxRegression
from fastglm.linear.ordinal import OrdinalRegression as OrdinalRegression
from fastglm.linear.regressors import GLM as GLM
from fastglm.linear.regressors import LinearRegression as LinearRegression
from fastglm.linear.regressors import PoissonRegression as PoissonRegression
from fastglm.pairwise.kernels import RBF as RBF
from fastglm.pairwise.kernels import Laplacian as Laplacian
from fastglm.pairwise.kernels import Linear as Linear
from fastglm.pairwise.kernels import Matern as Matern
from fastglm.pairwise.kernels import Polynomial as Polynomial
from fastglm.pairwise.kernels import rbf_kernel as rbf_kernel
from fastglm.structured.conll import read_conll as read_conll
from fastglm.structured.crf import CRF as CRF
from fastglm.structured.lattice import forward_backward as forward_backward
from fastglm.structured.lattice import viterbi as viterbi
from fastglm.structured.loglinear import LogLinear as LogLinear
from fastglm.structured.spans import repair_bio as repair_bio

__version__: str
