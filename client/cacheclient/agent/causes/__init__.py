"""Why a job missed: its launchers' notes, compared with the baseline of earlier jobs of its name."""
