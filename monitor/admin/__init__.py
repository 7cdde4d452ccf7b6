"""Operations across every feature's stored data: backups and `forget`."""
