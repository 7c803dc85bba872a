"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

StudyArgument = Annotated[
    list[Path], Argument(metavar="STUDY...", help="Trials: CSV, TSV, xlsx or sav files, or a directory.")
]
FitArgument = Annotated[Path, Argument(metavar="DIR", help="A results directory of `trialwise estimate`.")]
OutputDirectoryOption = Annotated[Path, Option("--out", metavar="DIR", help="The directory to create.")]
OptionalOutputOption = Annotated[Path | None, Option("--out", metavar="DIR", help="The directory to create.")]
OutputStudyOption = Annotated[Path, Option("--out", metavar="STUDY.csv", help="The study file to write.")]
ConfigOption = Annotated[Path | None, Option("--config", metavar="FILE", help="Settings in TOML.")]
ParticipantsOption = Annotated[
    Path | None, Option("--participants", metavar="TABLE", help="One row per participant, joined on id.")
]
ModelOption = Annotated[
    str | None, Option("--model", metavar="NAME", help="A name from `trialwise models`, or a .toml file.")
]
MethodOption = Annotated[str | None, Option("--method", metavar="NAME", help="hierarchical or individual.")]
SeedOption = Annotated[int | None, Option("--seed", metavar="N", help="The same seed repeats the result.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace the output of an earlier run.")]
SchedulerOption = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Run the fits on this Dask cluster.")
]
SourcesArgument = Annotated[
    list[Path] | None,
    Argument(metavar="[SOURCE]", help="A config with [simulation], or the results directory of a fit."),
]
ReplicatesOption = Annotated[int | None, Option("--replicates", metavar="N", help="Simulated study count.")]
SamplingOption = Annotated[
    str | None, Option("--sampling", metavar="KIND", help="full, short or approximate.")
]
KeepOption = Annotated[
    Path | None, Option("--keep", metavar="DIR", help="Cache the replicates there, for reuse by later runs.")
]
CoresOption = Annotated[int | None, Option("--cores", metavar="N", help="Maximum number of local cores.")]
