# Model-labelled. Every use of the answers names the course. Progress is read most often by student.
collections:
  school.answers: {key: "course:hashed,student:1"}
  school.progress: {key: "student:hashed"}
  school.courses: {leave: "It is small, and a list of _ids would reach several shards."}
