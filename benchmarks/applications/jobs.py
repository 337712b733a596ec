"""A job queue: workers claim a job by its queue, and finish it by its _id."""

from datetime import datetime

from benchmarks.applications.application import Application, Mix, history, now
from shardlab.common.connections import Document

_QUEUES, _DONE, _WAITING = 80, 9000, 1000


class Jobs(Application):
    requests = 1400

    def load(self) -> None:
        self.db.jobs.create_index(["queue", "state", "runAt"])
        self.db.results.create_index("jobId")
        jobs = list(map(self._job, history(_DONE + _WAITING, days=14)))
        done: list[Document] = [each | {"state": "done", "attempts": 1} for each in jobs[:_DONE]]
        self.db.jobs.insert_many(done + jobs[_DONE:])
        self.db.results.insert_many(self._result(each, each["runAt"]) for each in done)

    def mix(self) -> Mix:
        return {self.enqueue: 40, self.work: 45, self.depth: 15}

    def enqueue(self) -> None:
        self.db.jobs.insert_one(self._job(now()))

    def work(self) -> None:
        due = {"queue": self._queue(), "state": "waiting", "runAt": {"$lte": now()}}
        claim = {"$set": {"state": "running"}, "$inc": {"attempts": 1}}
        if job := self.db.jobs.find_one_and_update(due, claim, sort=[("runAt", 1)]):
            self.db.results.insert_one(self._result(job, now()))
            self.db.jobs.update_one({"_id": job["_id"]}, {"$set": {"state": "done"}})
            self.db.results.find_one({"jobId": job["_id"]})

    def depth(self) -> None:
        self.db.jobs.count_documents({"queue": self._queue(), "state": "waiting"})

    def _queue(self) -> str:
        return f"queue-{self.popular(_QUEUES)}"

    def _job(self, at: datetime) -> Document:
        job = {"_id": self.object_id(at), "queue": self._queue(), "state": "waiting", "runAt": at}
        return job | {"attempts": 0, "arguments": {"text": self.text(20)}}

    def _result(self, job: Document, at: datetime) -> Document:
        return {"_id": self.object_id(at), "jobId": job["_id"], "at": at, "output": self.text(25)}
