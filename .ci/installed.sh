#!/usr/bin/env bash
# Fit a study outside the checkout with a read-only install, from a wheel and from a git URL.
# With --empty-cache, each also installs CmdStan and compiles from nothing.
set -euo pipefail
checkout="$(cd "$(dirname "$0")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
mkdir "$scratch/my study"
cd "$scratch/my study"
awk -F, 'NR == 1 { for (i = 1; i <= NF; i++) if ($i == "trial") column = i } NR == 1 || $column <= 30' \
  "$checkout/data/quickstart.csv" > "the trials.csv"
printf 'model = "category-rl"\nseed = 1\n[task]\nschedule = "computerised"\n' > config.toml

uv build -q --wheel --out-dir "$scratch" "$checkout"
for source in "$scratch"/trialwise-*.whl "git+file://$checkout"; do
  prefix="$(mktemp -d "$scratch/install.XXXX")"
  uv venv -q --python "$(command -v python)" "$prefix/env"
  uv pip install -q --python "$prefix/env" "$source"
  package="$(echo "$prefix"/env/lib/python*/site-packages/trialwise)"
  chmod -R a-w "$package"
  touch "$prefix/before"
  if [ "${1:-}" = --empty-cache ]; then export TRIALWISE_CACHE="$prefix/cache"; fi
  PYTHONDONTWRITEBYTECODE=1 "$prefix/env/bin/trialwise" estimate "the trials.csv" --config config.toml \
    --out "the results" --overwrite | tail -n 4
  test -s "the results/report.html"
  # Permissions do not bind root, so look as well.
  test -z "$(find "$package" -newer "$prefix/before")"
done
