#!/bin/sh
# A plain `git bisect run` with regbisect as its judge. From the top of a clone:
#   sh git-bisect-run.sh GOOD BAD [options of `regbisect judge`]
# Unlike `regbisect bisect`, this moves your checkout, and never revisits a verdict.
set -e
good=$1 bad=$2
shift 2
git bisect start "$bad" "$good"
trap 'git bisect reset' EXIT
git bisect run regbisect judge "$@"
