-- The index, format 1.

CREATE TABLE scopes (
    id BLOB PRIMARY KEY,
    project TEXT NOT NULL,
    cuda TEXT NOT NULL,
    ref TEXT NOT NULL
) WITHOUT ROWID;

-- A row for each record in each pack. Pack 0 holds what is only on this disk.
-- A row counts only while its pack is whole or partial (state 1 or 3); the sweep removes the rest.
CREATE TABLE records (
    scope BLOB NOT NULL,
    key TEXT NOT NULL,
    version INTEGER NOT NULL,
    pack INTEGER NOT NULL,
    digest BLOB NOT NULL,
    envelope BLOB NOT NULL,
    encoding INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    size INTEGER NOT NULL,
    blob_size INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    compile_ms INTEGER NOT NULL,
    writer TEXT NOT NULL,
    long_lived INTEGER NOT NULL,
    pack_offset INTEGER NOT NULL,
    own INTEGER NOT NULL,
    PRIMARY KEY (scope, key, version, pack)
) WITHOUT ROWID;

CREATE INDEX unpublished ON records (digest) WHERE pack = 0;

-- The files in blobs/. A slot is the eviction policy's name for a blob.
CREATE TABLE blobs (
    slot INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    room INTEGER NOT NULL,
    compile_ms INTEGER NOT NULL,
    traits INTEGER NOT NULL,
    stored_at INTEGER NOT NULL
);

CREATE TABLE packs (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    size INTEGER NOT NULL,
    modified REAL NOT NULL,
    state INTEGER NOT NULL
);

CREATE TABLE purges (
    name TEXT PRIMARY KEY,
    project TEXT NOT NULL,
    cuda TEXT,
    ref TEXT,
    key TEXT,
    writer TEXT,
    horizon INTEGER NOT NULL
);

-- One row, kept by triggers so that a start need not add anything up.
-- A record weighs 512 bytes of its own, so that tombstones and records of one shared blob are bounded too.
CREATE TABLE totals (
    blobs INTEGER NOT NULL,
    blob_room INTEGER NOT NULL,
    backlog INTEGER NOT NULL,
    short_lived_backlog INTEGER NOT NULL,
    short_lived_rows INTEGER NOT NULL
);
INSERT INTO totals VALUES (0, 0, 0, 0, 0);

CREATE TRIGGER blob_added AFTER INSERT ON blobs BEGIN
    UPDATE totals SET blobs = blobs + 1, blob_room = blob_room + new.room;
END;

CREATE TRIGGER blob_removed AFTER DELETE ON blobs BEGIN
    UPDATE totals SET blobs = blobs - 1, blob_room = blob_room - old.room;
END;

CREATE TRIGGER record_added AFTER INSERT ON records WHEN new.pack = 0 BEGIN
    UPDATE totals SET
        backlog = backlog + new.blob_size + 512,
        short_lived_backlog = short_lived_backlog + (new.blob_size + 512) * (NOT new.long_lived);
END;

CREATE TRIGGER record_removed AFTER DELETE ON records WHEN old.pack = 0 BEGIN
    UPDATE totals SET
        backlog = backlog - old.blob_size - 512,
        short_lived_backlog = short_lived_backlog - (old.blob_size + 512) * (NOT old.long_lived);
END;

CREATE TRIGGER short_lived_added AFTER INSERT ON records WHEN NOT new.long_lived BEGIN
    UPDATE totals SET short_lived_rows = short_lived_rows + 2 * length(new.envelope) + 512;
END;

CREATE TRIGGER short_lived_removed AFTER DELETE ON records WHEN NOT old.long_lived BEGIN
    UPDATE totals SET short_lived_rows = short_lived_rows - 2 * length(old.envelope) - 512;
END;
