from .compare import Metrics as Metrics
from .compare import measure as measure
from .compare.comparison import Comparison as Comparison
from .compare.comparison import MismatchError as MismatchError
from .compare.comparison import compare_outputs as compare_outputs
from .diagnose.diff import diff as diff
from .diagnose.locate.locate import locate as locate
from .diagnose.matrix.run_matrix import run_matrix as run_matrix
from .diagnose.precision import precision_gate as precision_gate
from .diagnose.probe.probe import probe as probe
from .diagnose.record import record as record
from .diagnose.replay import replay as replay
from .filecheck import filecheck_pattern as filecheck_pattern
from .fitting.fit import fit as fit
from .generate.modules.explore import Exploration as Exploration
from .generate.modules.explore import explore as explore
from .generate.values import Domain as Domain
from .recording.replay import Replay as Replay
from .reports.report import Report as Report
from .validate.calls import Call as Call
from .validate.dynamic_shapes import all_dims_dynamic as all_dims_dynamic
from .validate.dynamic_shapes import make_dynamic_shapes as make_dynamic_shapes
from .validate.get_ir import get_ir as get_ir
from .validate.helpers import TemporaryModelAsset as TemporaryModelAsset
from .validate.helpers import mlx_to_numpy as mlx_to_numpy
from .validate.helpers import print_graph as print_graph
from .validate.helpers import torch_to_numpy as torch_to_numpy
from .validate.helpers import walk_coreai_program as walk_coreai_program
from .validate.numerical_output import validate_numerical_output as validate_numerical_output
from .validate.numerical_output import (
    validate_numerical_output_sync as validate_numerical_output_sync,
)
from .validate.op_test import OpTest as OpTest
