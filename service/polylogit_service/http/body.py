"""A body that comes in pieces."""

# Each piece has an overhead of memory, so a client that sends single bytes does not get one for each.
LEAST_PIECE_BYTES = 4096


class Body:
    """Joining the pieces at the end copies them once. A growing buffer would copy most of them twice."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self.size = 0

    def add(self, piece: bytes) -> None:
        self.size += len(piece)
        if self._pieces and len(self._pieces[-1]) < LEAST_PIECE_BYTES:
            self._pieces[-1] += piece
        else:
            self._pieces.append(piece)

    def whole(self) -> bytes:
        return b"".join(self._pieces)
