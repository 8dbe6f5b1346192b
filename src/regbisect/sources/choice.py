"""Opens the source of releases that the user named, or picks one for them."""

from regbisect.errors import InputError, MachineError, RegbisectError
from regbisect.sources.catalogue import Catalogue, Context, NotOffered
from regbisect.sources.versions import Wanted

_BY_PREFERENCE = ("release", "docker", "conda")  # from what most people run


def named(name: str, context: Context, image: str | None) -> Catalogue:
    # Each of these loads a heavy library.
    if name == "conda":
        from regbisect.sources.conda import Conda

        return Conda(context)
    if name == "docker":
        from regbisect.sources.images import Images

        return Images(context, image)
    from regbisect.sources.release import Releases

    return Releases(context)


def automatic(wanted: Wanted, context: Context) -> Catalogue:
    """One source for all: versions from different ones would differ in their packaging too."""
    refusals: dict[str, RegbisectError] = {}
    opened = []
    for name in _BY_PREFERENCE:
        try:
            opened.append(named(name, context, None))
        except RegbisectError as error:
            refusals[name] = error
    cpu_only = []
    for source in sorted(opened, key=lambda each: not each.holds(wanted)):
        try:
            targets = source.resolve(wanted)
        except RegbisectError as error:
            refusals[source.name] = error
            continue
        if context.gpu and not all(source.uses_gpu(each.name) for each in targets):
            cpu_only.append(source)
            continue
        why = "every version is cached" if source.holds(wanted) else "it has every version"
        why += f", with {context.gpu} GPU support" if context.gpu else ""
        context.progress.note(f"Taking them from {source.title} (--from {source.name}): {why}.")
        return source
    if cpu_only:
        context.progress.warn(
            f"Only {cpu_only[0].title} have every version, and cannot use your GPU."
        )
        return cpu_only[0]
    lines = "".join(f"\n  {name}: {error.cause}" for name, error in refusals.items())
    misnamed = any(isinstance(error, NotOffered) for error in refusals.values())
    raise (InputError if misnamed else MachineError)(
        f"No source has every version.{lines}",
        "Choose versions on offer, or build any tag from source with --repo PATH.",
    )
