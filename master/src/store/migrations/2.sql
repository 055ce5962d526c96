-- The grains that each minion's pillar is approved under.
CREATE TABLE approvals (
    minion TEXT PRIMARY KEY,
    approval BLOB NOT NULL
);

-- The grains that a join token fixes.
ALTER TABLE invitations ADD COLUMN grains BLOB;
