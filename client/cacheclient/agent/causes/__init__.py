"""Why a job missed: its launchers' notes, compared with the record of earlier jobs of its name."""
