"""Reads the steps of training frameworks, and a job's shape from its settings or its launch script."""

from __future__ import annotations

import math
import re
from collections import defaultdict

from msgspec.structs import replace

from netmon.formats.logs.base import Handler, LogFormat
from netmon.formats.logs.sections import COUNT, NUMBER, Sample, Sections
from netmon.formats.pastes import Wrappable
from netmon.model.logs import SWITCH_KEYS, Steps

# iteration 2/ 20 | consumed samples: 4096 | elapsed time per iteration (ms): 28720.0 | ... | global batch size: 2048 |
_MEGATRON = re.compile(r"elapsed time per iteration \((m?s)\): (\d{1,12}\.\d+)")
_TFLOPS = re.compile(r"\(TFLOP/s/GPU\): ?(\d{1,6}\.\d)")
_BATCH = re.compile(rf"global[ _]batch[ _]size: ({COUNT}) \|")
# Training epoch 0, iteration 1/249 | global_batch_size: 8 | global_step: 1 | train_step_timing in s: 2.505
# Epoch 0: : 100%|####| 50/50 [23:22<00:00, global_step=49.00, train_step_timing in s=24.00]
_NEMO = re.compile(rf'train_step_timing(?: in s)?"? ?[:=] ?({NUMBER})')
# I0412 10:01:02.123456 140 programs.py:379] steps/sec: 0.454545
_PAXML = re.compile(r"\bsteps/sec: (\d{1,9}\.\d{6})")
# Step Time : 14.17s GPU utilization: 1265.6MODEL_TFLOP/s/GPU (older releases print no MODEL_)
_BRIDGE = re.compile(rf"Step Time ?: ({NUMBER})s GPU utilization: ?(?:({NUMBER}) ?(?:MODEL_)?TFLOP)?")
# step: 10  loss:  7.1  grad_norm: 1.2  memory: 26.47GiB(33.47%)  tps: 5,786  tflops: 335.1  mfu: 33.88%
# Older releases print wps, and no grad_norm or tflops. Validation prints no mfu.
_TITAN = re.compile(
    r"step: ?(\d{1,12}) (?:\| )?loss: .{0,200}?[tw]ps: (\d[\d,]{0,14}) (?:\| )?"
    rf"(?:tflops: (\d[\d,]{{0,8}}\.\d+) (?:\| )?)?mfu: (?:({NUMBER})%|N/A)"
)
_TITAN_TOKENS = re.compile(rf"({COUNT}) tokens per train step, .*maximum context length ({COUNT}),")
_TITAN_BATCH = re.compile(rf"global batch size ({COUNT}), .*sequence length ({COUNT}),")
# Building 2-D device mesh with ['dp_shard', 'tp'], [8, 2]
# Building device mesh with parallelism: pp=1, dp_replicate=1, dp_shard=8, cp=1, tp=2, ep=1
_OLD_MESH = re.compile(r"-D device mesh with [\[(]([\w', ]{1,200})[\])], [\[(]([\d, ]{1,60})[\])]")
_MESH_SIZE = re.compile(r"\b(\w{2,20})=([1-9]\d{0,5})\b")
# epoch=0/micro_step=20/global_step=10, RunningAvgSamplesPerSec=3.2, CurrSamplesPerSec=3.3, MemAllocated=5.2GB
# Older releases begin with "0/10, ", and the oldest print only "0/10, SamplesPerSec=3.2".
_DEEPSPEED = re.compile(
    rf"(?:global_step=(\d{{1,12}}), .{{0,60}})?CurrSamplesPerSec=({NUMBER}),|\d/\d+, SamplesPerSec=({NUMBER})"
)
_DEEPSPEED_AVERAGE = re.compile(rf"RunningAvgSamplesPerSec=({NUMBER}),")
# steps: 10 loss: 7.1234 iter time (s): 1.234 samples/sec: 51.864 (the pipeline engine)
_DEEPSPEED_PIPELINE = re.compile(rf"steps: (\d{{1,12}}) loss: \S+ iter time \(s\): ({NUMBER}) samples/sec")
# time (ms) | fwd: 357.00 | bwd: 673.00 | bwd_inner: 600.00 | bwd_allreduce: 73.00 | step: 20.11
_DEEPSPEED_TIMERS = re.compile(
    rf"time \(ms\) \| (?:fwd|forward): ({NUMBER}) \| (?:bwd|backward): ({NUMBER}) \|.{{0,200}} step: ({NUMBER})"
)
# A log may hold several of these, and the first that it has is used. Inside Megatron, DeepSpeed's own timer sees only
# a part of each step.
_SOURCES = (
    *("megatron", "nemo", "paxml", "megatron-bridge", "torchtitan"),
    *("deepspeed pipeline", "deepspeed samples", "deepspeed timers"),
)
_MAX_LAG_STEPS = 1000
_ITERATION = re.compile(r"iteration (\d{1,12})/|global_step=(\d{1,12})\.")
_WORLD = re.compile(rf"using world size: ({COUNT}),")
_FACTS = {
    "vocabulary": re.compile(rf"padded vocab .*\(new size: ({COUNT})\)"),
    "tp": re.compile(rf"initialized tensor model parallel with size ({COUNT})"),
    "pp": re.compile(rf"initialized pipeline model parallel with size ({COUNT})"),
    "nodes": re.compile(rf"\] nnodes=({COUNT}), num_local_procs"),  # DeepSpeed's launcher
    "batch": re.compile(rf"\] train_batch_size \.{{3,}} ({COUNT})$"),  # DeepSpeed's settings
}
# "  hidden_size ....... 4096", "  hidden_size: 4096", "model.hidden_size=4096", "--hidden-size $HIDDEN"
_DUMPED = re.compile(r"(?:^| )([a-z]\w+)(?: \.{3,}|:) (\S+)$")
_OVERRIDE = re.compile(r"\b(?:model|trainer|data)\.(?:\w+\.){0,3}(\w+)=(\S+)")
_FLAG = re.compile(r"(?<![\w-])--([a-z][\w-]*)(?:[ =](?!-)([^\s\\]+))?")
_VARIABLE = re.compile(r"(?:export |: \"?\$\{)?([A-Za-z_]\w*):?=\"?(?:\$\{\w+:-)?(\d{1,9})\}?\"?(?: #.*)?")
_NAMES = {
    "layers": "num_layers",
    "hidden": "hidden_size",
    "ffn": "ffn_hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_query_groups num_key_value_heads",
    "head_size": "kv_channels",
    "sequence": "seq_length encoder_seq_length",
    "vocabulary": "padded_vocab_size vocab_size",
    "batch": "global_batch_size",
    "gated": "swiglu gated_linear_unit",
    "experts": "num_experts num_moe_experts",
    "top_k": "moe_router_topk",
    "expert_ffn": "moe_ffn_hidden_size",
    "tp": "tensor_model_parallel_size",
    "cp": "context_parallel_size",
    "pp": "pipeline_model_parallel_size",
    "ep": "expert_model_parallel_size moe_expert_parallel_size",
    "etp": "expert_tensor_parallel_size",
    "overlap_grad_reduce": "overlap_grad_reduce overlap_grad_sync",
    "overlap_param_gather": "overlap_param_gather overlap_param_sync",
    "distributed_optimizer": "use_distributed_optimizer",
    "fp32_gradients": "accumulate_allreduce_grads_in_fp32",
    "nodes": "nnodes num_nodes nodes",
    "gpus": "world_size",
    "gpus_per_node": "nproc_per_node gpus_per_node devices",
}
_KEYS = {name: key for key, names in _NAMES.items() for name in names.split()}
_OFF = ("false", "none", "null", "0")
# With these settings the formulas for a plain transformer do not apply.
_IRREGULAR = ("multi_latent_attention", "moe_shared_expert_intermediate_size", "hybrid_override_pattern")


class _Series:
    """The steps that one source reports. `costs` has the seconds for each step, sample or token."""

    def __init__(self) -> None:
        self.costs, self.tflops, self.mfu = Sample(), Sample(), Sample()
        self.starts_cold = False
        self.average_per_s = 0.0  # the tool's own, over all steps so far
        self.last: int | None = None
        self.recent: dict[int, float] = {}  # costs by step, where every rank prints its own line


def _iteration(line: str) -> int | None:
    found = _ITERATION.search(line)
    return int(found[1] or found[2]) if found else None


class Reader(LogFormat):
    names = ("Megatron-LM", "Megatron-Bridge", "NeMo", "torchtitan", "DeepSpeed", "Paxml")
    long_lines = (
        Wrappable(
            r"iteration +\d+/ *\d+ \| consumed",
            r"elapsed time per iteration \(m?s\): \d+\.\d.*global batch size: +\d+ \|",
        ),
        Wrappable(r"step: +\d+ +loss: ", r"[tw]ps: [\d,]+ +(?:tflops: [\d,]+\.\d\d +)?mfu: (?:\d+\.\d\d%|N/A)"),
        Wrappable(r"local batch size \d", r"global batch size \d+, .*sequence length \d+, total steps \d"),
        Wrappable(r"epoch=\d+/micro_step=", r"RunningAvgSamplesPerSec=[\d.]+, CurrSamplesPerSec=[\d.]+,"),
        Wrappable(r"Step Time ?: ", r"\.\d+s GPU utilization: \d+\.\d ?(?:MODEL_)?TFLOP"),
    )

    def __init__(self, sections: Sections) -> None:
        super().__init__(sections)
        self._variables: dict[str, str] = {}
        self._reset()

    def handlers(self) -> list[Handler]:
        return [
            (("using world size",), self._world),
            (("time per iteration (",), self._megatron),
            (("GPU utilization: ",), self._bridge),
            (("mfu: ",), self._titan),
            (("device mesh with", "total steps ", "Peak flops undefined"), self._titan_setup),
            (("SamplesPerSec=", "iter time (s)", "time (ms) | f"), self._deepspeed),
            (("train_step_timing",), self._nemo),
            (("steps/sec",), self._paxml),
            (("...",), self._dumped),
            (("padded vocab", "model parallel with size", "nnodes=", "train_batch_size"), self._fact),
        ]

    def setup_handlers(self) -> list[Handler]:
        return [(("=", "--"), self._script), ((": ",), self._dumped)]

    @staticmethod
    def why_no_result(start: str) -> str | None:
        if "_microstep: " in start:
            return "it has DeepSpeed's times for parts of a step only: add the lines with `SamplesPerSec`"
        return None

    def _reset(self) -> None:
        self._series: defaultdict[str, _Series] = defaultdict(_Series)
        self._no_query_groups = self._no_peak = False

    def _world(self, line: str) -> None:
        if found := _WORLD.search(line):
            self._sections.begin_run()
            self._sections.current.job["gpus"] = int(found[1])

    def _fact(self, line: str) -> None:
        for key, pattern in _FACTS.items():
            if found := pattern.search(line):
                self._sections.current.job[key] = int(found[1])

    def _dumped(self, line: str) -> None:
        # DeepSpeed's world_size counts only the data-parallel ranks.
        if (found := _DUMPED.search(line)) and not ("config.py:" in line and "gpus" in self._sections.current.job):
            self._set(found[1], found[2])

    def _script(self, line: str) -> None:
        if line.startswith("#") and not line.startswith("#SBATCH"):
            return
        if (variable := _VARIABLE.fullmatch(line)) and len(self._variables) < 1000:
            self._variables[variable[1]] = variable[2]
        for name, value in _OVERRIDE.findall(line) + _FLAG.findall(line):
            if name == "num-layers":  # on Megatron's command line, a switch that is not named is off
                for key in ("overlap_grad_reduce", "overlap_param_gather", "distributed_optimizer"):
                    self._sections.current.job.setdefault(key, 0)
            self._set(name.replace("-", "_"), value or "true")

    def _set(self, name: str, text: str) -> None:
        job, key, text = self._sections.current.job, _KEYS.get(name), text.strip("\"'[],;)")
        text = self._variables.get(text.strip("${}"), text) if text.startswith("$") else text
        on = text.lower() not in _OFF
        if key in SWITCH_KEYS:
            job[key] = int(on)
        elif key and re.fullmatch(COUNT, text):
            if name != "vocab_size" or key not in job:  # the padded size takes precedence
                job[key] = int(text)
        elif name == "group_query_attention":
            self._no_query_groups = not on
        elif name == "activation" and text.endswith("glu"):
            job["gated"] = 1
        elif (name in _IRREGULAR and on) or (name == "moe_layer_freq" and text != "1"):
            job["irregular"] = 1

    def _megatron(self, line: str) -> None:
        if found := _MEGATRON.search(line):
            series = self._step("megatron", float(found[2]) / (1000 if found[1] == "ms" else 1), _iteration(line), line)
            if series and (tflops := _TFLOPS.search(line)):
                series.tflops.add(float(tflops[1]))

    def _bridge(self, line: str) -> None:
        if (found := _BRIDGE.search(line)) and (series := self._step("megatron-bridge", float(found[1]))) and found[2]:
            series.tflops.add(float(found[2]))

    def _nemo(self, line: str) -> None:
        if found := _NEMO.search(line):
            self._step("nemo", float(found[1]), _iteration(line), line)

    def _paxml(self, line: str) -> None:
        if (found := _PAXML.search(line)) and float(found[1]):
            self._step("paxml", 1 / float(found[1]))

    def _titan(self, line: str) -> None:
        found = _TITAN.search(line)
        tokens_per_s = int(found[2].replace(",", "")) if found else 0
        if found and tokens_per_s and (series := self._step("torchtitan", 1 / tokens_per_s, int(found[1]))):
            if found[3]:
                series.tflops.add(float(found[3].replace(",", "")))
            if found[4]:
                series.mfu.add(float(found[4]) / 100)

    def _titan_setup(self, line: str) -> None:
        if "Peak flops undefined" in line:  # It then uses an A100's peak for any GPU.
            self._no_peak = True
        elif found := _TITAN_BATCH.search(line):
            self._titan_job(batch=int(found[1]), sequence=int(found[2]))
        elif (found := _TITAN_TOKENS.search(line)) and not int(found[1]) % int(found[2]):
            self._titan_job(batch=int(found[1]) // int(found[2]), sequence=int(found[2]))
        elif found := _OLD_MESH.search(line):
            names, counts = re.findall(r"\w+", found[1]), re.findall(r"[1-9]\d{0,5}", found[2])
            self._mesh({name: int(count) for name, count in zip(names, counts, strict=False)})
        elif "device mesh with parallelism" in line:
            sizes = {name: int(count) for name, count in _MESH_SIZE.findall(line.partition("parallelism")[2])}
            self._mesh(sizes if "ep" in sizes else {})

    def _mesh(self, sizes: dict[str, int]) -> None:
        # The experts are laid over the other dimensions, so they add no GPUs.
        gpus = math.prod(count for name, count in sizes.items() if name not in ("ep", "etp"))
        if sizes and gpus < 10**9:
            experts = sizes.get("ep", sizes.get("dp_shard_in_ep", 1))
            layout = {key: sizes.get(key, 1) for key in ("tp", "cp", "pp", "etp")}
            self._titan_job(gpus=gpus, ep=experts, **layout)

    def _titan_job(self, **facts: int) -> None:
        # Every rank prints these lines, and a slow one may do so after another's first step.
        if not facts.items() <= self._sections.current.job.items():
            self._sections.begin_run()
            self._sections.current.job.update(facts)

    def _deepspeed(self, line: str) -> None:
        if (found := _DEEPSPEED.search(line)) and (samples_per_s := float(found[2] or found[3])):
            # Its timer leaves out the first two steps.
            series = self._step("deepspeed samples", 1 / samples_per_s, int(found[1]) if found[1] else None, cold=False)
            # The current rate is one step's, and in some releases one micro-step's, so the average is the better level.
            if series and (average := _DEEPSPEED_AVERAGE.search(line)):
                series.average_per_s = float(average[1])
        elif found := _DEEPSPEED_PIPELINE.search(line):
            self._step("deepspeed pipeline", float(found[2]), int(found[1]))
        elif found := _DEEPSPEED_TIMERS.search(line):
            self._step("deepspeed timers", sum(map(float, found.groups())) / 1000)

    def _step(
        self, source: str, cost: float, iteration: int | None = None, line: str = "", cold: bool = True
    ) -> _Series | None:
        """Adds a step and returns its series, unless another rank or a progress bar has already reported it."""
        series = self._series[source]
        if iteration is not None and series.last is not None and iteration <= series.last:
            if iteration == series.last or math.isclose(series.recent.get(iteration, 0), cost, rel_tol=0.01):
                return None
            if source != "nemo":  # NeMo counts from 0 in each epoch. Elsewhere this is another run, pasted below.
                self._split()
                series = self._series[source]
        if not cost:
            return None
        job = self._sections.current.job
        if (batch := _BATCH.search(line)) and int(batch[1]) != job.get("batch"):
            job["batch"] = int(batch[1])  # while the batch ramps up, steps cannot be compared
            series = self._series[source] = _Series()
        if not series.costs.values:
            series.starts_cold = cold and (iteration or 0) <= 1
        series.last, self._sections.measured = iteration, True
        if source == "torchtitan" and iteration is not None:  # Buffering can put a rank's lines far behind another's.
            series.recent[iteration] = cost
            if len(series.recent) > _MAX_LAG_STEPS:
                del series.recent[next(iter(series.recent))]
        series.costs.add(cost)
        return series

    def _split(self) -> None:
        current, flags = self._sections.current, (self._no_query_groups, self._no_peak)
        self._sections.split(replace(current, job=dict(current.job), rates=[], signs={}, notes=[]))
        self._no_query_groups, self._no_peak = flags

    def close(self) -> None:
        section = self._sections.current
        if self._no_query_groups:
            section.job.pop("kv_heads", None)  # Megatron prints 1 even when query groups are off
        if source := next((source for source in _SOURCES if self._series[source].costs.values), None):
            section.steps = self._steps(source, self._series[source])
        self._reset()

    def _steps(self, source: str, series: _Series) -> Steps:
        notes = self._sections.current.notes
        if only_first := series.starts_cold and len(series.costs.values) == 1:
            notes.append("its only step may be the first, which includes compiling and warming up")
        elif series.starts_cold:
            for sample in (series.costs, series.tflops, series.mfu):
                del sample.values[:1]
        cost = series.costs.median() or 1.0
        steps = Steps(tool=source.split()[0], growth_ratios=series.costs.growth_ratios())
        steps.warming_up = only_first and series.last is not None
        # Megatron-Bridge prints Megatron's line too, and its throughput only on its own.
        steps.tflops_per_gpu = series.tflops.median() or self._series["megatron-bridge"].tflops.median()
        if source == "torchtitan":
            steps.tokens_per_gpu_per_s, steps.mfu_ratio = round(1 / cost, 1), series.mfu.median()
            if steps.mfu_ratio is not None and (self._no_peak or steps.mfu_ratio > 1):
                steps.mfu_ratio = None
                notes.append("torchtitan does not know this GPU's peak at this precision, so its MFU is not used")
        elif source == "deepspeed samples":
            steps.sequences_per_s = float(f"{series.average_per_s or 1 / cost:.6g}")
        else:
            steps.seconds = cost
        return steps
