"""What a journal shows: a pure function from records to a result."""

from regbisect.domain.launch import Launch
from regbisect.domain.records import End, Obtained
from regbisect.domain.result import Result, WorkloadInfo
from regbisect.domain.secrets import without_secrets
from regbisect.findings import caveats, comparisons, culprits, setups
from regbisect.findings.command import command_line
from regbisect.findings.evidence import Evidence
from regbisect.journal import Journal


def result(journal: Journal) -> Result:
    start, evidence = journal.start, Evidence(journal)
    launches, obtained = journal.of(Launch), journal.of(Obtained)
    blamed = culprits.culprits(evidence)
    seen, untestable = setups.setups(evidence), setups.untestable(evidence)
    return Result(
        format=start.format,
        kind=start.settings.kind,
        launches=len(launches),
        builds=sum(each.built for each in obtained),
        comparisons=comparisons.overall(evidence),
        culprits=blamed,
        untestable=untestable,
        warnings=caveats.caveats(evidence, blamed, seen, untestable),
        complete=bool(journal.of(End)),
        steps=comparisons.steps(evidence),
        requests=comparisons.requests(evidence),
        breakdown=setups.breakdown(evidence),
        not_measured=setups.not_measured(evidence),
        targets=setups.targets(evidence),
        setups=seen,
        workloads=tuple(
            WorkloadInfo(
                name,
                each.scenario.name,
                each.scenario.size,
                each.model.name,
                each.model.digest,
                each.model.synthetic,
            )
            for name, each in evidence.workloads.items()
            if each.scenario and each.model
        ),
        server="command" if start.settings.command else start.server,
        source=start.source,
        machine=start.machine,
        environment=without_secrets(start.environment | start.settings.env),
        started=start.started,
        measuring_seconds=round(sum(each.seconds for each in launches), 1),
        obtaining_seconds=round(sum(each.seconds for each in obtained), 1),
        version=start.version,
        command=command_line(evidence),
        earlier=start.earlier,
    )
