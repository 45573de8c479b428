package handlers

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"spot-agent/internal/config/strictyaml"
)

// checkShape refuses a type that has keys or methods which the agent would pass over.
func checkShape(runner Runner) error {
	value := reflect.ValueOf(runner)
	if runner == nil || value.Kind() == reflect.Pointer && value.IsNil() {
		return errors.New("the function returns nil")
	}
	pointer := reflect.New(reflect.Indirect(value).Type())
	if value.Kind() == reflect.Struct && len(strictyaml.Fields(pointer.Interface())) > 0 {
		return fmt.Errorf("return a pointer, or the keys of %T cannot be set", runner)
	}
	// Names that are constants let the linker drop all other methods.
	for _, optional := range []struct {
		method reflect.Value
		of     reflect.Type
	}{
		{pointer.MethodByName("Check"), reflect.TypeFor[Checker]()},
		{pointer.MethodByName("Traits"), reflect.TypeFor[Declarer]()},
		{pointer.MethodByName("Describe"), reflect.TypeFor[Describer]()},
		{pointer.MethodByName("Diagnose"), reflect.TypeFor[Diagnoser]()},
		{pointer.MethodByName("Resume"), reflect.TypeFor[Resumer]()},
		{pointer.MethodByName("Serve"), reflect.TypeFor[Server]()},
		{pointer.MethodByName("Anticipate"), reflect.TypeFor[Anticipator]()},
		{pointer.MethodByName("ObservePeriodic"), reflect.TypeFor[PeriodicObserver]()},
	} {
		if optional.method.IsValid() && !value.Type().Implements(optional.of) {
			return fmt.Errorf("%T has the method of %s, but with another signature or receiver", runner, optional.of)
		}
	}
	return checkFields(pointer.Elem())
}

// checkFields looks at the struct whose fields are the handler's keys, and at those inline.
func checkFields(of reflect.Value) error {
	if of.Addr().MethodByName("UnmarshalYAML").IsValid() {
		return fmt.Errorf("UnmarshalYAML of %s would not be called: set defaults in the function, and check keys in Check", of.Type())
	}
	for i := 0; of.Kind() == reflect.Struct && i < of.NumField(); i++ {
		field := of.Type().Field(i)
		inner := field.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		if inner == reflect.TypeFor[Action]() && field.IsExported() && !field.Anonymous {
			return fmt.Errorf("the field %s would have no keys: embed handlers.Action, with no name", field.Name)
		} else if strings.Contains(field.Tag.Get("yaml"), ",inline") {
			if err := checkFields(reflect.New(inner).Elem()); err != nil {
				return err
			}
		}
	}
	return nil
}
