"""How the engine has fared in the samples, so that a small scan need not start SpamAssassin."""

import time

from spamtune.engine.identity import engine_digest
from spamtune.engine.release import FOLLOWED_VERSION
from spamtune.evidence.job import Job
from spamtune.evidence.native.sample import MESSAGES_FOR_EACH_SAMPLED
from spamtune.spamassassin.memo import recall, remember
from spamtune.spamassassin.resolved import digest

FILE_NAME = "samples.memo"
AGREEMENTS_THAT_EARN_TRUST = 10


class TrackRecord:
    """Starts afresh when a rule that the job runs, SpamAssassin or the engine changes."""

    def __init__(self, job: Job) -> None:
        resolved = job.resolved
        self._memo = job.config.state_dir / FILE_NAME
        self._is_followed = job.rules.version == FOLLOWED_VERSION
        self._subject = digest(
            engine_digest(),
            [resolved.signatures[name] for name in sorted(job.names)],
            job.tokens and resolved.token_signature,
        )
        self._agreed, self._unchecked = map(
            int, (recall(self._memo, self._subject) or b"0 0").split()
        )

    def excuses(self, messages: int) -> bool:
        """Whether a scan may go without a sample. If so, it counts towards the next one."""
        unchecked = self._unchecked + messages
        is_trusted = self._is_followed and self._agreed >= AGREEMENTS_THAT_EARN_TRUST
        if is_excused := is_trusted and unchecked <= MESSAGES_FOR_EACH_SAMPLED:
            self._save(self._agreed, unchecked)
        return is_excused

    def note_agreement(self, messages: int) -> None:
        self._save(self._agreed + messages, 0)

    def note_disagreement(self) -> None:
        self._save(0, 0)

    def _save(self, agreed: int, unchecked: int) -> None:
        self._agreed, self._unchecked = agreed, unchecked
        remember(self._memo, self._subject, b"%d %d" % (agreed, unchecked), [], time.time())
