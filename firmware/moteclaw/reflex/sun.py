"""Computes sunrise and sunset from the Astronomical Almanac's approximate solar coordinates.

Days count from 2000 and whole turns are removed early, which keeps 32-bit floats accurate.
"""

import math

from moteclaw.errors import Fault
from moteclaw.reflex.sun_parser import MIDNIGHT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.sun_parser import SunTime

_DAYS_BEFORE_2000 = 10_957
_HORIZON_DEGREES = -0.789  # the sun's radius, and the refraction at its upper edge


def get_location(settings: "dict[str, Any]") -> "tuple[float, float]":
    """Return the latitude and longitude, or raise Fault if either is not set."""
    if settings["latitude"] is None or settings["longitude"] is None:
        raise Fault(
            "Sunrise and sunset need the settings latitude and longitude, in degrees north and "
            "east. The owner can set them, as in /settings latitude 52.52 longitude 13.4."
        )
    return settings["latitude"], settings["longitude"]


def compute_local_minute(
    sun_time: "SunTime", day: int, utc_offset_s: int, location: "tuple[float, float]"
) -> int:
    """Return the minutes from the start of local `day`, since 1970, until that day's `sun_time`."""
    event, minutes = sun_time
    if event == MIDNIGHT:
        return minutes
    day_shift = round((location[1] * 240 - utc_offset_s) / 86_400)  # not 0 near the date line
    utc_minutes = compute_utc_minutes(event, day + day_shift, *location)
    return round(utc_minutes) + day_shift * 1440 + utc_offset_s // 60 + minutes


def compute_utc_minutes(event: int, day: int, latitude: float, longitude: float) -> float:
    """Return the time of SUNRISE or SUNSET in minutes from 00:00 UTC of `day`, since 1970.

    If the sun stays down, both are at solar noon. If it stays up, they are 12 hours from that.
    """
    days, minutes = day - _DAYS_BEFORE_2000, 720 - 4 * longitude
    latitude = math.radians(max(-89.8, min(latitude, 89.8)))
    lunar_node = math.radians(125.04 - 0.05295 * days)  # which causes the nutation
    obliquity = math.radians(23.43929 - 3.56e-7 * days + 0.00256 * math.cos(lunar_node))
    for _ in range(3):  # the sun's position is needed at the time that is being sought
        day_motion = 0.9856 * (minutes - 720) / 1440
        anomaly = math.radians((357.529 + days % 360 - 0.01439972 * days) % 360 + day_motion)
        mean_longitude = (280.4608 + days % 360 - 0.01435264 * days) % 360 + day_motion
        center = 1.913 * math.sin(anomaly) + 0.02 * math.sin(2 * anomaly)
        true_longitude = math.radians(mean_longitude + center - 0.00478 * math.sin(lunar_node))
        sine, cosine = math.sin(true_longitude), math.cos(true_longitude)
        declination = math.asin(math.sin(obliquity) * sine)
        right_ascension = math.degrees(math.atan2(math.cos(obliquity) * sine, cosine))
        equation_of_time = (mean_longitude - right_ascension + 180) % 360 - 180
        cosine = math.sin(math.radians(_HORIZON_DEGREES))
        cosine -= math.sin(latitude) * math.sin(declination)
        cosine /= math.cos(latitude) * math.cos(declination)
        # The extra half degree leaves no gap between two days of midnight sun.
        hour_angle = 180.5 if cosine < -1 else math.degrees(math.acos(min(cosine, 1)))
        minutes = 720 + 4 * (event * hour_angle - longitude - equation_of_time)
    return minutes
