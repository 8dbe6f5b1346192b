"""Findings as `result.json` holds them: with their warnings in words, and the job's command."""

from dataclasses import replace

from regbisect.domain.journal import Journal
from regbisect.domain.messages import Difference
from regbisect.domain.result import Diagnosis, Result
from regbisect.findings import Findings
from regbisect.report.text import diagnoses, remarks
from regbisect.report.text.commands import command, with_commands
from regbisect.report.text.warnings import warning


def worded(findings: Findings, journal: Journal) -> Result:
    result, warnings = findings.result, []
    tried = (result.investigation.tried if result.investigation else None) or ()
    for message in findings.messages:
        # A hint gives way to its measurement.
        if isinstance(message, Difference) and message.restoring in tried:
            message = replace(message, pin=None, restoring=())
        warnings.append(warning(message))
    changes = [
        remark
        for workload in journal.variants.values()
        if workload.scenario and not workload.scenario.builtin
        for remark in remarks.of(workload)
    ]
    return replace(
        result,
        warnings=tuple(dict.fromkeys(warnings)),
        command=command(journal),
        advice=tuple(with_commands(advice, result, journal) for advice in result.advice),
        changes=tuple(remarks.worded(changes)),
        diagnoses=tuple(_worded(diagnosis, result, journal) for diagnosis in result.diagnoses),
    )


def _worded(diagnosis: Diagnosis, result: Result, journal: Journal) -> Diagnosis:
    remedy = diagnosis.remedy
    if remedy and diagnosis.code != "setup_changed":
        remedy = with_commands(remedy, result, journal)
    return replace(
        diagnosis, remedy=remedy, message=diagnoses.message(diagnosis, result.installation)
    )
