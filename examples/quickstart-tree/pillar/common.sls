team: the platform team
