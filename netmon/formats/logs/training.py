"""Reads the step times of Megatron-LM, NeMo and Paxml, and a job's shape from its settings or its launch script."""

from __future__ import annotations

import re

from msgspec.structs import replace

from netmon.formats.logs.base import Handler, LogFormat
from netmon.formats.logs.sections import COUNT, NUMBER, Sample, Sections
from netmon.model.logs import SWITCH_KEYS, Steps

# iteration 2/ 20 | consumed samples: 4096 | elapsed time per iteration (ms): 28720.0 | ... | global batch size: 2048 |
_MEGATRON = re.compile(r"elapsed time per iteration \(ms\): (\d{1,12}\.\d)")
_TFLOPS = re.compile(r"\(TFLOP/s/GPU\): (\d{1,6}\.\d)")
_BATCH = re.compile(rf"global[ _]batch[ _]size: ({COUNT}) \|")
# Training epoch 0, iteration 1/249 | global_batch_size: 8 | global_step: 1 | train_step_timing in s: 2.505
# Epoch 0: : 100%|####| 50/50 [23:22<00:00, global_step=49.00, train_step_timing in s=24.00]
_NEMO = re.compile(rf'train_step_timing(?: in s)?"? ?[:=] ?({NUMBER})')
# I0412 10:01:02.123456 140 programs.py:379] steps/sec: 0.454545
_PAXML = re.compile(r"\bsteps/sec: (\d{1,9}\.\d{6})")
_ITERATION = re.compile(r"iteration (\d{1,12})/|global_step=(\d{1,12})\.")
_WORLD = re.compile(rf"using world size: ({COUNT}),")
_FACTS = {
    "vocabulary": re.compile(rf"padded vocab .*\(new size: ({COUNT})\)"),
    "tp": re.compile(rf"initialized tensor model parallel with size ({COUNT})"),
    "pp": re.compile(rf"initialized pipeline model parallel with size ({COUNT})"),
    "nodes": re.compile(rf"\] nnodes=({COUNT}), num_local_procs"),  # DeepSpeed's launcher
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


class Reader(LogFormat):
    names = ("Megatron-LM", "NeMo", "Paxml")

    def __init__(self, sections: Sections) -> None:
        super().__init__(sections)
        self._variables: dict[str, str] = {}
        self._reset()

    def handlers(self) -> list[Handler]:
        return [
            (("using world size",), self._world),
            (("per iteration (ms)",), self._megatron),
            (("train_step_timing",), self._nemo),
            (("steps/sec",), self._paxml),
            (("...",), self._dumped),
            (("padded vocab", "model parallel with size", "nnodes="), self._fact),
        ]

    def setup_handlers(self) -> list[Handler]:
        return [(("=", "--"), self._script), ((": ",), self._dumped)]

    def _reset(self) -> None:
        self._tool: str | None = None
        self._seconds, self._tflops = Sample(), Sample()
        self._starts_cold = self._no_query_groups = False
        self._last_iteration: str | None = None

    def _world(self, line: str) -> None:
        if found := _WORLD.search(line):
            self._sections.begin_run()
            self._sections.current.job["gpus"] = int(found[1])

    def _fact(self, line: str) -> None:
        for key, pattern in _FACTS.items():
            if found := pattern.search(line):
                self._sections.current.job[key] = int(found[1])

    def _dumped(self, line: str) -> None:
        if found := _DUMPED.search(line):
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
            numbered = _ITERATION.search(line)
            if numbered and int(numbered[1] or 0) < int(self._last_iteration or 0):  # another run, pasted below
                current, no_query_groups = self._sections.current, self._no_query_groups
                self._sections.split(replace(current, job=dict(current.job), rates=[], signs={}, notes=[]))
                self._no_query_groups = no_query_groups
            self._step("megatron", float(found[1]) / 1000, line)
            if tflops := _TFLOPS.search(line):
                self._tflops.add(float(tflops[1]))

    def _nemo(self, line: str) -> None:
        if found := _NEMO.search(line):
            self._step("nemo", float(found[1]), line)

    def _paxml(self, line: str) -> None:
        if (found := _PAXML.search(line)) and float(found[1]):
            self._step("paxml", 1 / float(found[1]), line)

    def _step(self, tool: str, seconds: float, line: str) -> None:
        numbered, job = _ITERATION.search(line), self._sections.current.job
        iteration = numbered and (numbered[1] or numbered[2])
        if not seconds or (iteration and iteration == self._last_iteration):  # a progress bar repeats itself
            return
        if (batch := _BATCH.search(line)) and int(batch[1]) != job.get("batch"):
            job["batch"] = int(batch[1])  # while the batch ramps up, steps cannot be compared
            self._seconds, self._tflops = Sample(), Sample()
        if not self._seconds.values:
            self._starts_cold = int(iteration or 0) <= 1
        self._tool, self._last_iteration, self._sections.measured = tool, iteration, True
        self._seconds.add(seconds)

    def close(self) -> None:
        section = self._sections.current
        if self._no_query_groups:
            section.job.pop("kv_heads", None)  # Megatron prints 1 even when query groups are off
        if self._tool:
            if self._starts_cold and len(self._seconds.values) == 1:
                section.notes.append("its only step may be the first, which includes compiling and warming up")
            elif self._starts_cold:
                del self._seconds.values[0], self._tflops.values[: len(self._tflops.values) > 1]
            section.steps = Steps(tool=self._tool, seconds=self._seconds.median(), tflops_per_gpu=self._tflops.median())
        self._reset()
