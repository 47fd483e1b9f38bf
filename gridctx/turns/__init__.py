"""What a request waits for. A turn goes through these files in order:

    opening   reads the head, takes the lock, and recognises a repeat
    branch    holds the turn's copies, and makes a draft of what has changed
    write     looks for the commit, merges the draft if it must, and tries until it is acknowledged
    encoder   puts the commit into a head, for `tiers.writer` to compare and set

`turn` runs those steps one at a time, and shields them from cancellation. Most turns end by a short cut, which spares
them a task and the writer's queue: `Turn.finish` tries one compare-and-set by `Write.try_alone`. If that does not
plainly succeed, the same `Write` goes the whole way, by `Write.land`.
"""
