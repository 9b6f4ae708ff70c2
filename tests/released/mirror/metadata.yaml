file_count: 2
last_sync: 2027-01-04T06:03:18Z
