"""Online courses: very many small answers, which students read in one way and teachers in another."""

from datetime import datetime

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

_COURSES, _STUDENTS, _COURSES_EACH, _QUIZZES, _QUESTIONS = 150, 2500, 3, 10, 5


class School(Application):
    requests = 1400

    def load(self) -> None:
        self.db.answers.create_index(["student", "course", "quiz"])
        self.db.answers.create_index(["course", "quiz"])
        self.db.progress.create_index(["student", "course"], unique=True)
        self.db.progress.create_index(["course", ("points", -1)])
        self.db.courses.insert_many(
            {"_id": _course(number), "title": self.text(4), "quizzes": [self.text(8)] * _QUIZZES}
            for number in range(_COURSES)
        )
        # Nobody has begun the last of their courses, so some of the upserts insert.
        self.db.progress.insert_many(
            _enrolment(student, place) | {"points": self.random.randrange(50), "done": [0], "seen": now()}
            for student in range(_STUDENTS)
            for place in range(_COURSES_EACH - 1)
        )
        self.db.answers.insert_many(
            answer for at in history(16_000, days=120) for answer in self._answers(self._attempt(), at)
        )

    def mix(self) -> Mix:
        students: Mix = {self.hand_in: 30, self.review: 28, self.home: 25, self.start_again: 4}
        return {**students, self.ranking: 7, self.hard_questions: 4, self.export: 2}

    def hand_in(self) -> None:
        attempt = self._attempt()
        answers = self._answers(attempt, now())
        self.db.answers.insert_many(answers, ordered=False)
        self.db.progress.update_one(
            {"student": attempt["student"], "course": attempt["course"]},
            {
                "$inc": {"points": sum(answer["points"] for answer in answers)},
                "$addToSet": {"done": attempt["quiz"]},
                "$set": {"seen": now()},
            },
            upsert=True,
        )

    def review(self) -> None:
        list(self.db.answers.find(self._attempt()))

    def home(self) -> None:
        begun = self.db.progress.find({"student": self._attempt()["student"]})
        list(self.db.courses.find({"_id": {"$in": [progress["course"] for progress in begun]}}, {"title": 1}))

    def start_again(self) -> None:
        self.db.answers.delete_many(self._attempt())

    def ranking(self) -> None:
        course = {"course": self._attempt()["course"]}
        self.db.progress.count_documents(course)
        list(self.db.progress.find(course).sort("points", -1).skip(10 * self.random.randrange(3)).limit(10))

    def hard_questions(self) -> None:
        question = {"quiz": "$quiz", "question": "$question"}
        stages: list[Document] = [
            {"$match": {"course": self._attempt()["course"]}},
            {"$group": {"_id": question, "mean": {"$avg": "$points"}, "answers": {"$sum": 1}}},
            {"$sort": {"mean": 1}},
            {"$limit": 10},
        ]
        list(self.db.answers.aggregate(stages))

    def export(self) -> None:
        list(self.db.answers.find({"course": self._attempt()["course"]}).sort("quiz").batch_size(100))

    def _attempt(self) -> Document:
        enrolment = _enrolment(self.popular(_STUDENTS), self.random.randrange(_COURSES_EACH))
        return enrolment | {"quiz": self.random.randrange(_QUIZZES)}

    def _answers(self, attempt: Document, at: datetime) -> list[Document]:
        return [
            {"_id": self.object_id(at), **attempt, "question": number, "points": self.random.randrange(3)}
            for number in range(_QUESTIONS)
        ]


def _course(number: int) -> str:
    return f"course-{number:03}"


def _enrolment(student: int, place: int) -> Document:
    return {"student": token("student", student), "course": _course((student + 41 * place) % _COURSES)}
