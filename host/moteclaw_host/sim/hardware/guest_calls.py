"""The peripheral functions that the shims in `guest/` call, by their names on the wire."""

from collections.abc import Callable

from moteclaw_host.sim.hardware.buses import Buses
from moteclaw_host.sim.hardware.gpio import Gpio
from moteclaw_host.sim.hardware.radio import Radio
from moteclaw_host.sim.hardware.watchdog import Watchdog

CallHandlers = dict[str, Callable[..., object]]


def build_peripheral_handlers(
    gpio: Gpio, buses: Buses, radio: Radio, watchdog: Watchdog
) -> CallHandlers:
    return {
        "pin_find": gpio.find_pin,
        "pin_init": gpio.init_pin,
        "pin_write": buses.write_pin,
        "pin_read": buses.read_pin,
        "pin_describe": gpio.describe_pin,
        "register_read": gpio.read_register,
        "pwm_start": gpio.start_pwm,
        "pwm_stop": gpio.stop_pwm,
        "neopixel_write": gpio.write_neopixels,
        "adc_start": gpio.start_adc,
        "adc_read": gpio.read_adc,
        "adc_read_uv": gpio.read_microvolts,
        "chip_temperature_read": gpio.read_chip_temperature,
        "pulse_time": buses.measure_pulse,
        "irq_set": buses.interrupts.set_trigger,
        "bus_irq_take": buses.interrupts.take_pending,
        "counter_start": buses.interrupts.start_counter,
        "counter_stop": buses.interrupts.stop_counter,
        "bus_counter_read": buses.interrupts.read_counter,
        "bus_dht_read": buses.read_dht,
        "bus_onewire_scan": buses.scan_onewire,
        "bus_onewire_send": buses.send_onewire,
        "bus_i2c_start": buses.start_i2c,
        "bus_i2c_scan": buses.scan_i2c,
        "bus_i2c_send": buses.send_i2c,
        "clock_read": radio.read_clock,
        "clock_set": radio.set_clock,
        "wifi_active": radio.set_wifi_active,
        "wifi_deinit": radio.deinit_wifi,
        "wifi_reconnects": radio.set_reconnect_limit,
        "wifi_connect": radio.connect_wifi,
        "wifi_disconnect": radio.disconnect_wifi,
        "wifi_state": radio.get_wifi_state,
        "wifi_fact": radio.get_wifi_property,
        "wifi_scan": radio.scan_networks,
        "access_point_active": radio.access_point.set_active,
        "access_point_config": radio.access_point.set_config,
        "access_point_address": radio.access_point.get_address,
        "route": radio.route_host,
        "tls_handshake": radio.simulate_tls_handshake,
        "watchdog_start": watchdog.start_timer,
        "watchdog_feed": watchdog.feed_timer,
        "register_write": watchdog.write_register,
    }
