from ._sources.recordings import untracked
