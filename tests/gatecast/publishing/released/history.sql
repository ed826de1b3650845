BEGIN TRANSACTION;
CREATE TABLE runs (id TEXT PRIMARY KEY, name TEXT NOT NULL, status TEXT NOT NULL, entry TEXT NOT NULL);
INSERT INTO "runs" VALUES('20270102-130924-934-f8e9','model','passed','{"id":"20270102-130924-934-f8e9","name":"model","started":"2027-01-02T13:09:24.934847Z","seconds":13.2,"nightly":false,"status":"passed","cpu":"AMD EPYC","report":"/project/artifacts/model/reports/20270102-130924-934-f8e9.html","builds":[{"target":"onnx","status":"passed","stopped_at":null,"cause":null,"latency_ms":0.007085500328685157,"size_bytes":1401,"scores":{},"version":"20270102-130924-934-f8e9"}]}');
INSERT INTO "runs" VALUES('20270102-130943-039-1a7b','model','rejected','{"id":"20270102-130943-039-1a7b","name":"model","started":"2027-01-02T13:09:43.039230Z","seconds":8.26,"nightly":false,"status":"rejected","cpu":"AMD EPYC","report":"/project/artifacts/model/reports/20270102-130943-039-1a7b.html","builds":[{"target":"onnx","status":"rejected","stopped_at":"optimize","cause":"its size is 0.001401 MB, against 0.001211 MB before and a budget of 0.0001 MB","latency_ms":0.007050000021990854,"size_bytes":1401,"scores":{},"version":null}]}');
CREATE INDEX runs_by_name ON runs (name, id);
COMMIT;
PRAGMA user_version = 1;
