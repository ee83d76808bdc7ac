from ._reads.recordings import untracked
