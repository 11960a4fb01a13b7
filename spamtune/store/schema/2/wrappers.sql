-- Mail in a milter's wrapper was skipped, and can now be read.
DELETE FROM seen_files WHERE items LIKE '%wrapped by a milter%';
